"""The list of runs, with each metric's history across them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from evalnest.formatting import line
from evalnest.journal.format import FILE_NAME
from evalnest.web.viewer import charts
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.catalog import RunFolder
from evalnest.web.viewer.overview import RunRow, read_overview
from evalnest.web.viewer.site import Pager, Site, Visit

PAGE_SIZE = 100
WAIT = 0.6
"""After this many seconds the list is shown, and the runs that are not yet read fill in later."""


class ListedRun(NamedTuple):
    run: RunFolder
    row: RunRow | None
    problem: str
    checked: bool

    @property
    def words(self) -> str:
        row = self.row
        about = [] if row is None else [row.info.title, row.info.subject, row.info.commit, *row.parameters]
        return " ".join(filter(None, [self.run.title, *about])).casefold()


def runs_page(visit: Visit) -> Response:
    site, runs = visit.site, visit.site.catalog.runs()
    reading = site.keep(runs_page, BackgroundCache[Mapping[str, str]](1))
    found = reading.get("", visit.revision, partial(_read, site, runs), wait=WAIT, renew=WAIT)
    problems = visit.shows(found) or {}
    listed = [_listed(site, run, problems.get(name)) for name, run in runs.items()]
    words = (visit.get("text") or "").casefold().split()
    listed = [each for each in listed if all(word in each.words for word in words)]
    # Starts are recorded to the second, so the files' times break the ties.
    listed.sort(key=lambda each: ((each.row and each.row.started) or 0, each.run.modified_at()), reverse=True)
    pager = Pager(visit, len(listed), PAGE_SIZE)
    # The page's runs are checked one at a time, so that a folder of many does not take over the machine.
    shown = [each.run for each in listed[pager.span] if each.row or each.problem]
    auditing = site.keep(_audit, BackgroundCache[bool](1))
    version = visit.revision, tuple(run.name for run in shown)
    visit.shows(auditing.get("", version, partial(_audit, site, shown), wait=0.1, renew=0.1))
    # Again, with the damage that the check has just found.
    listed = [_listed(site, each.run, problems.get(each.run.name)) for each in listed]
    return visit.page(
        "runs.html",
        listed=listed[pager.span],
        pager=pager,
        root=line(site.catalog.root, 1000),
        history=list(charts.history([(each.run.name, each.row) for each in listed if each.row])),
    )


def _listed(site: Site, run: RunFolder, problem: str | None) -> ListedRun:
    revision, row = site.rows.get(run.name, ("", None))
    damage = site.audits.damage(run.name, revision)
    if problem := problem or damage:
        return ListedRun(run, None, line(problem.removeprefix(f"{run.folder}/{FILE_NAME}: "), 500), True)
    return ListedRun(run, row, "", damage is not None)


def _audit(site: Site, runs: Sequence[RunFolder]) -> bool:
    for run in runs:
        with suppress(Exception):  # `audits` keeps the damage, and `_read` reports the rest
            site.audits.check(run, wait=None)
    return True


def _read(site: Site, runs: Mapping[str, RunFolder]) -> dict[str, str]:
    """Bring `site.rows` up to date, newest first. Returns why each unreadable run is so."""
    problems = {}
    for name in site.rows.keys() - runs.keys():
        del site.rows[name]
    for run in sorted(runs.values(), key=RunFolder.modified_at, reverse=True):
        try:
            revision = run.revision()
            if site.rows.get(run.name, [None])[0] != revision:
                read = partial(read_overview, run, None)
                # A run's own page is then ready too.
                found = site.overviews.get((run.name, None), (revision, None), read, wait=None, renew=None)
                if found.value is not None:
                    site.rows[run.name] = (revision if found.fresh else ""), found.value.row
        except Exception as error:  # whatever is wrong with one run, the others are listed
            problems[run.name] = str(error)
    return problems
