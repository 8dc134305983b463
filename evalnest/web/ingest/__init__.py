"""Traces, transcripts and feedback over HTTP, for agents in any language.

`bodies` reads a request within limits, and `otlp` and `records` parse it. `assembly` holds spans until their
trace is whole, `receiver` hands items to the service, and `app` has the routes.
"""

from evalnest.web.ingest.app import IngestApp

__all__ = ["IngestApp"]
