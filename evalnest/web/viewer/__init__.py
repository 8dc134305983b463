"""The pages of `evalnest view`. They are rendered on the server, from the static report's parts."""

from evalnest.web.viewer.app import viewer_app

__all__ = ["viewer_app"]
