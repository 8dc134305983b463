"""The ASGI app that takes traces, transcripts and feedback for a service."""

import ipaddress
import json
import math
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, Self, TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from evalnest.api.service import Service
from evalnest.model import UsageError
from evalnest.web.access import LOOPBACK, Guard
from evalnest.web.ingest import otlp
from evalnest.web.ingest.assembly import TraceAssembler
from evalnest.web.ingest.bodies import (
    JSON,
    JSON_LINES,
    PROTOBUF,
    BodyReader,
    Refusal,
    Unread,
    media_type,
    unpack,
)
from evalnest.web.ingest.receiver import Receiver
from evalnest.web.ingest.records import read_feedback, store_feedback

T = TypeVar("T")

_COUNTERS = ("submitted", "scored", "sampled_out", "skipped", "pending")
SETTLE, QUIET = 6.0, 60.0


class IngestApp:
    """Feeds `service` while its block is open. Enter it inside the service's, with `with` or `async with`.

    Senders give `token` as `Authorization: Bearer`. Without one, only this machine may send. A trace is
    scored `settle` (6) seconds after its last span if it is whole, and else after `quiet` (60, or `settle`
    if longer). The block's end submits the traces that are still open. Nothing can be read back through it.
    """

    def __init__(
        self,
        service: Service,
        *,
        token: str | None = None,
        settle: float | None = None,
        quiet: float | None = None,
        max_traces: int = 50_000,
    ) -> None:
        settle = min(SETTLE, quiet or SETTLE) if settle is None else settle
        quiet = max(QUIET, settle) if quiet is None else quiet
        if not (0 <= settle < math.inf and 0 < quiet < math.inf and max_traces >= 1):
            raise UsageError(f"{settle=}, {quiet=}, {max_traces=}; give numbers above 0")
        if settle > quiet:
            raise UsageError(f"{settle=} is over {quiet=}, after which any trace is scored; raise quiet")
        self._service, self._bodies, self._local_only = service, BodyReader(), token is None
        self._receiver = Receiver(service, TraceAssembler(settle=settle, quiet=quiet, max_traces=max_traces))
        # One body is unpacked at a time, which bounds the memory. A second would only wait for the GIL.
        self._parsing, self._labelling = anyio.CapacityLimiter(1), anyio.CapacityLimiter(1)
        routes: dict[str, Callable[[Request], Awaitable[Response]]] = {
            "/v1/traces": partial(self._export, otlp.read_traces_request),
            "/v1/logs": partial(self._export, otlp.read_logs_request),
            "/v1/transcripts": self._transcripts,
            "/v1/feedback": self._feedback,
        }
        router = Router(
            [Route(path, partial(self._answer, handle), methods=["POST"]) for path, handle in routes.items()]
            + [Route("/v1/status", self._status)]
        )
        self._app = Guard(router, token, hosts=LOOPBACK if token is None else None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A host that mounts it may listen anywhere, and a client can write any `Host` header.
        if self._local_only and (client := scope.get("client")) and not is_loopback(client[0]):
            refusal = Refusal(403, "senders on other machines need a token, and none was set")
            return await otlp.refused(JSON, refusal)(scope, receive, send)
        await self._app(scope, receive, send)

    def __enter__(self) -> Self:
        self._receiver.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._receiver.stop()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._receiver.stop, limiter=self._parsing)

    async def _answer(self, handle: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        try:
            return await handle(request)
        except Refusal as refusal:
            self._receiver.refused += 1
            return otlp.refused(media_type(request), refusal)

    async def _export(self, read: Callable[[bytes, str], otlp.Export], request: Request) -> Response:
        take = partial(self._receiver.take_export, read)
        length = request.headers.get("content-length")
        try:
            faults = await self._take(request, (PROTOBUF, JSON), take)
        except Unread:
            self._receiver.expect_retry(length)
            raise
        except Refusal as refusal:
            if not refusal.temporary and media_type(request) in (PROTOBUF, JSON):
                self._receiver.lose("exports were refused")
            raise
        self._receiver.note_retry(length)
        return otlp.accepted(media_type(request), faults)

    async def _transcripts(self, request: Request) -> Response:
        ids = await self._take(request, (JSON, JSON_LINES), self._receiver.take_transcripts)
        return _json({"ids": ids}, 202)

    async def _feedback(self, request: Request) -> Response:
        feedback = await self._take(request, (JSON,), read_feedback)
        await anyio.to_thread.run_sync(store_feedback, self._service, feedback, limiter=self._labelling)
        return Response(status_code=204)

    def _status(self, _request: Request) -> Response:
        """Only counts, since reasons may quote what was sent."""
        statistics = self._service.statistics()
        sources = {
            name: {counter: getattr(source, counter) for counter in _COUNTERS}
            for name, source in statistics.sources.items()
        }
        counts = {"settled": statistics.settled, "journal_lost": statistics.journal_lost}
        return _json(self._receiver.counts() | counts | {"sources": sources})

    async def _take(self, request: Request, known: Collection[str], take: Callable[[bytes, str], T]) -> T:
        """Call `take` on the unpacked body, in a thread, so that a large one does not hold the loop."""
        media, encoding = media_type(request), request.headers.get("content-encoding", "").strip().lower()
        if media not in known:
            raise Refusal(415, f"the content type is {media!r:.60}; send {' or '.join(known)}")
        async with self._bodies.read(request) as sent:
            return await anyio.to_thread.run_sync(
                lambda: take(unpack(sent, encoding, media), media), limiter=self._parsing
            )


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return address == "localhost"


def _json(data: Any, status: int = 200) -> Response:
    return Response(json.dumps(data), status, media_type=JSON)
