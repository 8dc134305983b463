"""Who may reach an app, and what a browser may do with its pages."""

import secrets
from collections.abc import Collection

from starlette.datastructures import URL, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalnest.model import UsageError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under `no-referrer`, our own forms would send `Origin: null`
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
}
_NO_TOKEN = (
    "This needs a token. Open the address that evalnest printed, or send `Authorization: Bearer TOKEN`."
)


def new_token() -> str:
    return secrets.token_urlsafe(24)


class Guard:
    """ASGI middleware that lets in only the holders of `token`, and no other site's page.

    The token comes as `Authorization: Bearer`. With `browser`, it may also come as `?token=`, and is then
    kept in a cookie. None lets in anyone who can connect. `hosts` are the names that the `Host` header may
    give, on any port; None allows all, and so needs a token.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        *,
        hosts: Collection[str] | None = LOOPBACK,
        browser: bool = False,
    ) -> None:
        if token is None and hosts is None:
            raise UsageError("an app that answers to any host name needs a token")
        if token is not None and not (token and all("!" <= each <= "~" for each in token)):
            raise UsageError("a token must be printable ASCII, without spaces, and not empty")
        self._app, self._token, self._browser = app, token, browser
        self._hosts = hosts and {host.lower() for host in hosts}
        self._single_use: set[str] = set()

    def single_use_token(self) -> str:
        """For the command line that starts a browser, which the machine's other users can read."""
        self._single_use.add(token := new_token())
        return token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request, extra = Request(scope), Response()
        refusal = self._foreign(request) or self._unauthorized(request, extra)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("cache-control", "no-store")
                for cookie in extra.headers.getlist("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        await (refusal or self._app)(scope, receive, send_with_headers)

    def _foreign(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if self._hosts is not None and _host_name(host) not in self._hosts:
            return PlainTextResponse(f"This server answers only to {', '.join(sorted(self._hosts))}.", 403)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites' pages are refused.", 403)
        return None

    def _unauthorized(self, request: Request, reply: Response) -> Response | None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if self._token is None or (scheme.lower() == "bearer" and self._is_token(bearer.strip())):
            return None
        if self._browser:
            # A browser shares cookies among a host's ports, so each server needs a name of its own.
            port = request.headers.get("host", "").rpartition(":")[2]
            name = f"evalnest-{port if port.isascii() and port.isdigit() else 0}"
            given = request.query_params.get("token", "")
            if given in self._single_use or self._is_token(given):
                self._single_use.discard(given)
                path, secure = request.scope.get("root_path") or "/", request.scope["scheme"] == "https"
                reply.set_cookie(name, self._token, path=path, secure=secure, httponly=True, samesite="lax")
                return None
            if self._is_token(request.cookies.get(name, "")):
                return None
        return PlainTextResponse(_NO_TOKEN, 401, {"www-authenticate": "Bearer"})

    def _is_token(self, given: str) -> bool:
        return given.isascii() and secrets.compare_digest(given, self._token or "")


def _host_name(header: str) -> str | None:
    try:
        url = URL(f"//{header}")
        return url.hostname if url.netloc == header and url.username is None else None
    except ValueError:
        return None
