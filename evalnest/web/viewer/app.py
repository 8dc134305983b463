"""The viewer's routes, and the page that says what went wrong."""

from collections.abc import Callable, Collection
from functools import partial
from importlib.resources import files
from os import PathLike

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from evalnest.formatting import line
from evalnest.model import JournalError, UsageError
from evalnest.web.access import LOOPBACK, Guard
from evalnest.web.viewer import comparing, item, item_list, labelling, run, run_list
from evalnest.web.viewer.site import Site, StillReading, Visit

MAX_FORM = 2_000_000
"""In bytes. It holds the longest note that a label may have, in any script."""

Handler = Callable[[Visit], Response]
_PAGES: dict[str, Handler] = {
    "/": run_list.runs_page,
    "/run": run.run_page,
    "/items": item_list.items_page,
    "/item": item.item_page,
    "/item.json": item.item_data,
    "/queue": labelling.queue_page,
    "/compare": comparing.comparison_page,
    "/pair": comparing.pair_page,
    "/revision": lambda visit: PlainTextResponse(visit.revision),
}
_ACTIONS: dict[str, Handler] = {
    "/label": labelling.give_label,
    "/unlabel": labelling.take_label_back,
    "/skip": labelling.skip_item,
    "/cases": item_list.save_cases,
}
_ASSETS = {
    "style.css": ("evalnest.reports", "templates", "text/css"),
    "viewer.css": ("evalnest.web.viewer", "static", "text/css"),
    "viewer.js": ("evalnest.web.viewer", "static", "text/javascript"),
    "icon.svg": ("evalnest.web.viewer", "static", "image/svg+xml"),
}


def viewer_app(folder: str | PathLike[str], token: str, *, hosts: Collection[str] | None = LOOPBACK) -> Guard:
    """An ASGI app that shows the runs under `folder` to the holders of `token`. It can be mounted anywhere.

    `hosts` are the names that it answers to, or None for any. It writes nothing but labels.
    """
    if not token:
        raise UsageError("the viewer needs a token, since transcripts are private")
    site = Site(folder)

    def route(path: str, handler: Handler, method: str) -> Route:
        async def answer(request: Request) -> Response:
            return await run_in_threadpool(_answer, handler, site, request.query_params, await _form(request))

        return Route(path, answer, methods=[method])

    routes = [route(path, page, "GET") for path, page in _PAGES.items()]
    routes += [route(path, action, "POST") for path, action in _ACTIONS.items()]
    routes += [Route(f"/{name}", partial(_asset, name)) for name in _ASSETS]
    routes.append(route("/{name}", _unknown, "GET"))
    return Guard(Starlette(routes=routes), token, hosts=hosts, browser=True)


def _answer(handler: Handler, site: Site, query: QueryParams, form: QueryParams) -> Response:
    visit = Visit(site, query, form)
    try:
        return handler(visit)
    except StillReading:
        status, heading, text = 202, "Still reading", "This takes a while. The page will fill in by itself."
    except HTTPException as error:
        status, heading, text = error.status_code, "Not found", error.detail
    except (JournalError, OSError) as error:
        status, heading, text = 409, "The run's files cannot be used", str(error)
    except UsageError as error:
        status, heading, text = 400, "That cannot be done", str(error)
    return visit.page("message.html", status, heading=heading, text=line(text, 2000))


def _unknown(visit: Visit) -> Response:
    raise HTTPException(404, "There is no page at this address.")


async def _form(request: Request) -> QueryParams:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM:
            raise HTTPException(413, f"The form is over the limit of {MAX_FORM:,} bytes.")
    return QueryParams(bytes(body))


async def _asset(name: str, request: Request) -> Response:
    package, folder, kind = _ASSETS[name]
    return Response((files(package) / folder / name).read_bytes(), media_type=kind)
