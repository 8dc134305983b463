"""What `evalnest serve` serves: the receiver under /v1, and the viewer's pages everywhere else."""

from collections.abc import Collection
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from evalnest.web.viewer import viewer_app


def with_viewer(ingest: ASGIApp, folder: Path, token: str, *, hosts: Collection[str] | None) -> ASGIApp:
    """Each has its own guard, so that neither's token opens the other."""
    viewer = viewer_app(folder, token, hosts=hosts)

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        await (ingest if scope["path"].startswith("/v1/") else viewer)(scope, receive, send)

    return site
