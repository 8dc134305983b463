"""What the pages share: the runs, what was read of them, and the request being answered."""

import hashlib
import time
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property
from os import PathLike
from typing import Any, TypeVar
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse

from evalnest.formatting import as_text, duration, line, money
from evalnest.model import EvalnestError, UsageError
from evalnest.reports.render import html
from evalnest.web.viewer.audit import Audits, AuditState
from evalnest.web.viewer.cache import BackgroundCache, Cached
from evalnest.web.viewer.catalog import RunCatalog, RunFolder
from evalnest.web.viewer.overview import RunOverview, RunRow, read_overview

T = TypeVar("T")

WINDOWS = {"1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
MAX_COMPARED = 12
PAGE_WAIT = 5.0
"""How many seconds a page waits for its content, before it says so and fills in later."""


class StillReading(Exception):
    """The page has nothing to show yet."""


def url(path: str, *parts: Mapping[str, Any], **query: Any) -> str:
    """Every page is in one folder, so relative addresses work wherever the app is mounted."""
    merged = {name: value for part in (*parts, query) for name, value in part.items()}
    given = {name: value for name, value in merged.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, True, '/:', errors='backslashreplace')}".removesuffix("?")


def clock(seconds: float) -> str:
    """In UTC, as the reports give times."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


@cache
def templates() -> Environment:
    shared = html.environment()
    found = shared.overlay(
        loader=ChoiceLoader([PackageLoader("evalnest.web.viewer"), PackageLoader("evalnest.reports")])
    )
    found.filters = shared.filters | {each.__name__: each for each in (as_text, clock, duration, money)}
    found.globals = {**shared.globals, "url": url}
    return found


class Site:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self.catalog = RunCatalog(folder)
        self.audits = Audits()
        self.overviews = BackgroundCache[RunOverview](16)
        self.rows: dict[str, tuple[str, RunRow]] = {}
        """By name, each run's revision when it was last read, and its line in the list."""
        self._kept: dict[object, Any] = {}

    def keep(self, key: object, default: T) -> T:
        """What a page keeps between requests."""
        kept: T = self._kept.setdefault(key, default)
        return kept

    def revision(self, names: Sequence[str]) -> str:
        """Changes when any of those runs or their labels do. With no names, it covers every run."""
        states = [(name, self._state(name)) for name in names or self.catalog.runs()]
        return hashlib.sha256(ascii(states).encode()).hexdigest()[:16]

    def _state(self, name: str) -> Hashable:
        try:
            run = self.catalog.find(name)
            return run.revision(), run.labels_revision(), run.is_active()
        except (EvalnestError, HTTPException, OSError) as error:
            return str(error)


class Visit:
    """One request. An empty parameter counts as not given, since forms send those too."""

    def __init__(self, site: Site, query: QueryParams, form: QueryParams) -> None:
        self.site, self.query, self.form = site, query, form
        self.waiting = False
        """Whether part of the page is still being worked out."""
        self.audited: dict[str, AuditState] = {}
        # Taken before anything is read, so that no later change goes unnoticed.
        self.revision = site.revision(query.getlist("run")[:MAX_COMPARED])

    def get(self, name: str) -> str | None:
        return self.query.get(name) or None

    def whole_number(self, name: str, default: int) -> int:
        return default if (given := self.get(name)) is None else whole_number(name, given)

    @cached_property
    def run(self) -> RunFolder:
        if (name := self.get("run")) is None:
            raise UsageError("the address names no run; pick one from the list of runs")
        return self.find(name)

    def find(self, name: str) -> RunFolder:
        """Raises if the run is gone or damaged. Damage that takes long to find replaces the page later."""
        run = self.site.catalog.find(name)
        self.audited[name] = self.site.audits.check(run, wait=0.1, asked=bool(self.get("check")))
        self.waiting |= self.audited[name] is AuditState.CHECKING
        return run

    @cached_property
    def since(self) -> float | None:
        """The start of the window. It moves by the minute, so that a page and its links count alike."""
        if (window := self.get("window")) is None:
            return None
        if window not in WINDOWS:
            raise UsageError(f"window={line(window, 40)} is unknown; use one of {', '.join(WINDOWS)}")
        return time.time() // 60 * 60 - WINDOWS[window]

    def overview(self, renew: float = 0.1) -> RunOverview:
        run, since = self.run, self.since
        key, version = (run.name, self.get("window")), (run.revision(), since)
        return self.needs(
            self.site.overviews.get(
                key, version, lambda: read_overview(run, since), wait=PAGE_WAIT, renew=renew
            )
        )

    def shows(self, found: Cached[T]) -> T | None:
        """The value so far, if any. Unless it is up to date, the page will load itself again."""
        self.waiting |= not found.fresh
        return found.value

    def needs(self, found: Cached[T]) -> T:
        """Like `shows`, but raises `StillReading` if there is no value yet."""
        if (value := self.shows(found)) is None:
            raise StillReading
        return value

    def page(self, template: str, status: int = 200, **context: Any) -> HTMLResponse:
        poll = url("revision", run=self.query.getlist("run"))
        text = templates().get_template(template).render(context, visit=self, page=template, poll=poll)
        return HTMLResponse(text.encode(errors="backslashreplace"), status)


def whole_number(name: str, given: str) -> int:
    if not (given.isascii() and given.isdigit() and len(given) < 18):
        raise UsageError(f"{name}={line(given, 40)} is not a whole number")
    return int(given)


class Pager:
    """One page of a list. A number past the end gives the last page, since a live list may shrink."""

    def __init__(self, visit: Visit, total: int, size: int) -> None:
        self.total, self.last = total, max(1, -(-total // size))
        self.number = min(max(1, visit.whole_number("page", 1)), self.last)
        self.span = slice((self.number - 1) * size, min(self.number * size, total))
