"""Two or more runs against each other, and two of their conversations side by side."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from attrs import frozen
from starlette.responses import Response

from evalnest.analysis.changed_cases import Move
from evalnest.analysis.comparison import RunDifferences
from evalnest.api.experiment import MANIFEST, experiment_folders
from evalnest.api.stored import stored_report
from evalnest.formatting import line, number, percent
from evalnest.journal import ItemFilter
from evalnest.model import InputError, ItemResult, UsageError
from evalnest.model.score import WORST_FIRST
from evalnest.reports.comparison import compare
from evalnest.reports.render.changes import changes
from evalnest.reports.render.transcripts import Transcript
from evalnest.reports.render.trees import first_explanation
from evalnest.reports.render.view import ItemQuery, Links, View
from evalnest.web.viewer.alignment import align
from evalnest.web.viewer.audit import AuditState
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.catalog import RunFolder
from evalnest.web.viewer.item import SCALE, case_in, find_item, item_query, pair_url
from evalnest.web.viewer.site import MAX_COMPARED, PAGE_WAIT, Pager, Visit, url, whole_number

PAGE_SIZE = 25
LISTS = {
    "broke": "Broke",
    "fixed": "Fixed",
    "worse": "Scored lower",
    "better": "Scored higher",
    "all": "All shared cases",
    "fell": "Got worse",
    "rose": "Got better",
}
"""The last two join others, and have a tab only while they are shown."""


class ComparisonLinks(Links):
    """A count leads to a list of cases, or to one run's items."""

    def __init__(self, query: Mapping[str, object]) -> None:
        self._query = query

    def item(self, shown: str) -> None:
        return None

    def items(self, query: ItemQuery) -> str:
        return url("compare", self._query, query) + "#cases" if "show" in query else url("items", query)


@frozen
class CaseLists:
    """Of one run against the baseline."""

    cases: Mapping[str, Sequence[str]]
    """By each of `LISTS`."""
    moves: Mapping[str, Move]
    base_case: Mapping[str, str]


class CaseRow(NamedTuple):
    case: str
    query: str
    move: str
    metric: str
    why: str
    sides: Sequence[Sequence[ItemResult]]
    href: str


def comparison_page(visit: Visit) -> Response:
    names = tuple(dict.fromkeys(visit.query.getlist("run")))
    if not 2 <= len(names) <= MAX_COMPARED:
        raise UsageError(f"tick from 2 to {MAX_COMPARED} runs in the list of runs, to compare them")
    runs = {name: visit.find(name) for name in names}
    baseline = visit.get("baseline") or _default_baseline(list(runs.values())).name
    if baseline not in runs:
        raise UsageError(f"the baseline {line(baseline)} is not among the runs that are compared")
    runs = {baseline: runs[baseline]} | runs
    cache = visit.site.keep(comparison_page, BackgroundCache[tuple[View, dict[str, CaseLists]]](2))
    version = tuple(run.revision() for run in runs.values())
    view, lists = visit.needs(
        cache.get(tuple(runs), version, partial(_compare, runs), wait=PAGE_WAIT, renew=1)
    )
    unchecked = [run for name, run in runs.items() if visit.audited[name] is AuditState.UNCHECKED]
    for run in unchecked:  # Only now, since it would slow the comparison. Damage then replaces the page.
        visit.waiting |= not visit.site.audits.check_records(run)

    variant = visit.get("with") or next(iter(lists))
    if variant not in lists or visit.get("show") not in (None, *LISTS):
        raise UsageError(f"give with= one of the other runs, and show= one of {', '.join(LISTS)}")
    listed = lists[variant]
    show = visit.get("show") or next((name for name in LISTS if listed.cases[name]), "all")
    pager = Pager(visit, len(listed.cases[show]), PAGE_SIZE)
    query = {"run": list(names), "baseline": baseline, "with": variant, "show": show}
    return visit.page(
        "comparison.html",
        view=view,
        links=ComparisonLinks(query),
        runs=runs,
        unchecked=unchecked,
        baseline=baseline,
        variant=variant,
        show=show,
        titles=LISTS,
        listed=listed,
        pager=pager,
        rows=_rows(runs[baseline], runs[variant], listed, listed.cases[show][pager.span]),
        query=query,
    )


def pair_page(visit: Visit) -> Response:
    names, records = visit.query.getlist("run"), visit.query.getlist("record")
    if len(names) != 2 or len(records) != 2:
        raise UsageError("the address needs two runs and two records; open a case from a comparison")
    runs = list(map(visit.find, names))
    found = [
        find_item(run, None, whole_number("record", each)) for run, each in zip(runs, records, strict=True)
    ]
    transcripts = [Transcript(result, scale=SCALE) for _, result in found]
    sides = [
        {
            "run": run,
            "record": record,
            "result": result,
            "own": item_query(run, record, result),
            "others": case_in(run, result.item.case or result.id).results,
        }
        for run, (record, result) in zip(runs, found, strict=True)
    ]
    keys = list({key: None for _, result in found for key in result.scores})
    return visit.page("pair.html", sides=sides, keys=keys, alignment=align(*transcripts))


def _default_baseline(runs: Sequence[RunFolder]) -> RunFolder:
    """An experiment's runs start together, so its own order decides. Otherwise it is the oldest run."""
    parent = runs[0].folder.parent
    if all(run.folder.parent == parent for run in runs) and not (parent / MANIFEST).is_symlink():
        by_folder = {run.folder: run for run in runs}
        with suppress(InputError):  # another program's file of that name
            if order := [
                by_folder[each] for each in experiment_folders(parent).values() if each in by_folder
            ]:
                return order[0]
    return min(runs, key=lambda run: (run.journal.manifest().info.started, run.modified_at()))


def _compare(runs: Mapping[str, RunFolder]) -> tuple[View, dict[str, CaseLists]]:
    comparison = compare(
        {name: stored_report(run.journal, ItemFilter(), lazy=True) for name, run in runs.items()}
    )
    view = changes(comparison, comparison.check(), cases=False)
    return view, {name: _case_lists(pair) for name, pair in comparison.differences.items()}


def _case_lists(pair: RunDifferences) -> CaseLists:
    (worse, better), shared = pair.moves, pair.base_case
    verdicts = {"broke": pair.broke, "fixed": pair.fixed}
    cases = {name: [each.case for each in moved] for name, moved in verdicts.items()}
    decided = {*cases["broke"], *cases["fixed"]}
    for name, whole, moves in (("worse", "fell", worse), ("better", "rose", better)):
        cases[whole] = [change.case for _, change in moves]
        cases[name] = [case for case in cases[whole] if case not in decided]
    return CaseLists(
        cases | {"all": list(shared)}, {move[1].case: move for move in (*worse, *better)}, shared
    )


def _rows(base: RunFolder, new: RunFolder, lists: CaseLists, cases: Sequence[str]) -> list[CaseRow]:
    before = _by_case(base, [lists.base_case[case] for case in cases])
    after, rows = _by_case(new, cases), []
    for case in cases:
        sides = [before.get(lists.base_case[case], {}), after.get(case, {})]
        if not all(sides):  # erased since
            continue
        key, change = lists.moves.get(case, (None, None))
        fell = change is None or change.new < change.base
        # Of repeated runs, the two that lie furthest apart.
        picked = [
            (max if higher else min)(side, key=partial(_standing, side, key))
            for side, higher in zip(sides, (fell, not fell), strict=True)
        ]
        lower, show = sides[fell][picked[fell]], percent if key is None else number
        rows.append(
            CaseRow(
                case,
                lower.item.goal or lower.item.query or "",
                f"{show(change.base)} → {show(change.new)}" if change else "",
                key or ("pass rate" if change else ""),
                _reason(lower, key),
                [list(side.values()) for side in sides],
                pair_url([(base, picked[0]), (new, picked[1])]),
            )
        )
    return rows


def _reason(result: ItemResult, key: str | None) -> str:
    score = result.scores.get(key or "") if result.error is None else None
    return ("" if score is None else score.reason) or first_explanation(result)[1]


def _by_case(run: RunFolder, cases: Sequence[str]) -> dict[str, dict[int, ItemResult]]:
    found: dict[str, dict[int, ItemResult]] = {}
    for record, result in run.journal.numbered(run.journal.select(ItemFilter(case=tuple(cases)))).items():
        found.setdefault(result.item.case or result.id, {})[record] = result
    return found


def _standing(results: Mapping[int, ItemResult], key: str | None, record: int) -> tuple[int, float]:
    result = results[record]
    return WORST_FIRST.index(result.verdict), result.scores[key].high if key and key in result.scores else 0.0
