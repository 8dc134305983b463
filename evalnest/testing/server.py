"""An OpenAI-compatible server on 127.0.0.1 that answers from a script."""

import inspect
import json
import re
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Self
from urllib.parse import parse_qsl, urlsplit

import h11
import trio

from evalnest.testing.replies import Delay, Drop, Fault, Hang, Raw, Reply, Request, render

Handler = Callable[[Request], Reply | Awaitable[Reply]]
Script = Handler | Sequence[Reply] | Reply
"""A function of the request; a list, played in order and then followed by the usual reply; or one reply."""

_BACKLOG = 4096


class LoopbackServer:
    """Serves chat completions, at OpenAI's and Azure's paths, for as long as its `with` block lasts.

    It runs on its own thread, so sync, trio and asyncio code can all use it. A script function runs on that
    thread's trio loop and must not block. If it raises, the client gets a 500 and the block raises on exit.
    """

    origin: str
    """Such as `http://127.0.0.1:49152`: the endpoint for Azure clients."""

    def __init__(self, script: Script = None, *, port: int = 0, record: bool = True) -> None:
        self.requests: list[Request] = []
        """Every request so far, in order of arrival, unless `record` is false."""
        self.peak = 0
        """The most requests that were being answered at one time."""
        self._port, self._record = port, record
        self._received = self._answering = 0
        self._routes: list[tuple[str, re.Pattern[str], Handler]] = []
        self._errors: list[Exception] = []
        self.script(script)

    @property
    def url(self) -> str:
        """The base URL for OpenAI clients."""
        return f"{self.origin}/v1"

    def script(self, script: Script) -> None:
        """Answer chat completions from `script` from now on."""
        self.route("POST", ".*/chat/completions", script)

    def route(self, method: str, pattern: str, script: Script) -> None:
        """Answer the paths that the regular expression matches in full. The latest route wins."""
        self._routes = [(method, re.compile(pattern), _handler(script)), *self._routes]

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self._port), backlog=_BACKLOG)
        self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        started = threading.Event()
        self._thread = threading.Thread(
            target=trio.run, args=(self._serve, listener, started), name="evalnest-loopback", daemon=True
        )
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._token.run_sync_soon(self._scope.cancel)
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    async def _serve(self, listener: socket.socket, started: threading.Event) -> None:
        self._token = trio.lowlevel.current_trio_token()
        with trio.CancelScope() as self._scope:
            started.set()
            listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
            await trio.serve_listeners(self._converse, listeners)

    async def _converse(self, stream: trio.SocketStream) -> None:
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.ProtocolError):
            while request := await _receive(connection, stream):
                response = await self._respond(request, stream)
                if response is None:
                    return
                await stream.send_all(_encode(connection, response))
                connection.start_next_cycle()

    async def _respond(self, request: Request, stream: trio.SocketStream) -> Raw | None:
        number = self._received = self._received + 1
        if self._record:
            self.requests.append(request)
        self._answering += 1
        self.peak = max(self.peak, self._answering)
        try:
            given = self._find(request)(request)
            reply = await given if inspect.isawaitable(given) else given
            while isinstance(reply, Delay):
                await trio.sleep(reply.seconds)
                reply = reply.reply
            if isinstance(reply, Hang):
                with suppress(trio.BrokenResourceError):
                    await stream.receive_some()
            return None if isinstance(reply, Hang | Drop) else render(reply, request, number)
        except Exception as error:
            self._errors.append(error)
            return render(Fault(500, f"the script raised {error!r}"), request, number)
        finally:
            self._answering -= 1

    def _find(self, request: Request) -> Handler:
        for method, pattern, handler in self._routes:
            if method == request.method and pattern.fullmatch(request.path):
                return handler
        return _handler(Fault(404, f"no route for {request.method} {request.path}"))


def _handler(script: Script) -> Handler:
    if callable(script):
        return script
    if isinstance(script, str) or not isinstance(script, Sequence):
        return lambda _: script
    remaining = iter(script)
    return lambda _: next(remaining, None)


async def _receive(connection: h11.Connection, stream: trio.SocketStream) -> Request | None:
    """The next request, or None once the client has left."""
    head, body = None, bytearray()
    while not isinstance(event := connection.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            connection.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
    if head is None:
        return None
    target = urlsplit(head.target.decode())
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    query = dict(parse_qsl(target.query))
    return Request(head.method.decode(), target.path, query, headers, bytes(body), time.monotonic())


def _encode(connection: h11.Connection, response: Raw) -> bytes:
    body = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
    data = body.encode() if isinstance(body, str) else body
    headers = {"content-type": "application/json", "content-length": str(len(data))}
    headers |= {name.lower(): value for name, value in response.headers.items()}
    head = h11.Response(status_code=response.status, headers=list(headers.items()))
    return connection.send(head) + connection.send(h11.Data(data)) + connection.send(h11.EndOfMessage())
