"""The items of the HTML report: as many as fit, each with an anchor made of its id."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from statistics import fmean
from typing import NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from evalnest.formatting import line
from evalnest.model import ItemResult, State, Verdict
from evalnest.model.score import WORST_FIRST
from evalnest.reports.render.view import Bar, ItemQuery, Links
from evalnest.stats.failures import failure_groups_of
from evalnest.stats.repetitions import NO_TRIALS
from evalnest.stats.run import RunStats

MAX_LINKS = 10_000
"""In the lists of the failure groups together, and again in those of the metrics."""
_SHARED_PROMPT = 400
_MAX_PROMPTS = 20
_LONGEST_ANCHOR = 120


class ItemAnchor(NamedTuple):
    name: str
    anchor: str


class CaseRuns(NamedTuple):
    """The shown runs of one case. An item that stands alone has no `name`."""

    name: str
    outcomes: Bar
    """Of all the case's runs, shown or not."""
    pages: Sequence[Markup]


class PageLinks(Links):
    """To what the page itself holds."""

    def __init__(self) -> None:
        self.by_id: dict[str, str] = {}
        self._by_query: dict[frozenset[tuple[str, str]], str] = {}

    def add(self, anchor: str, **query: str) -> None:
        self._by_query.setdefault(frozenset(query.items()), f"#{anchor}")

    def item(self, shown: str) -> str | None:
        return self.by_id.get(shown)

    def items(self, query: ItemQuery) -> str | None:
        return self._by_query.get(frozenset(query.items()))


def anchor_of(kind: str, name: str) -> str:
    """A fragment that depends only on the name, so that a link to it outlives a change of order."""
    whole = quote(name, safe=":", errors="backslashreplace")
    if len(whole) > _LONGEST_ANCHOR:
        whole = hashlib.sha256(whole.encode()).hexdigest()[:16]
    return f"{kind}-{whole}"


class ItemPages:
    """`render` gives an item's markup. Items are taken in the order of `chosen`, up to `max_bytes`."""

    def __init__(
        self,
        run: RunStats,
        chosen: Mapping[Verdict, Sequence[tuple[int, ItemResult]]],
        render: Callable[..., Markup],
        max_bytes: int,
    ) -> None:
        self._run = run
        self.prompts: dict[str, int] = {}
        self._pages: dict[int, Markup] = {}
        self._anchors: dict[int, str] = {}
        failed, unknown, passed = (chosen[verdict] for verdict in WORST_FIRST)
        first = min([position for position, _ in failed or unknown or passed], default=0)
        left, ids = max_bytes, Counter[str]()
        shown: dict[int, ItemResult] = {}
        for position, result in filter(None, chain(*zip_longest(failed, unknown), passed)):
            anchor = anchor_of("item", result.id)
            ids[anchor] += 1
            anchor += f"/{ids[anchor]}" if ids[anchor] > 1 else ""
            page = render(result, anchor, self._prompt_number, open=position == first)
            # An item that does not fit costs a little too, so that a run of huge ones ends the search.
            fits = (size := len(page.encode())) <= left
            left -= size if fits else max_bytes // 100
            if fits:
                shown[position] = result
                self._pages[id(result)], self._anchors[id(result)] = page, anchor
            if left <= 0:
                break
        self.shown = [shown[position] for position in sorted(shown)]
        self._cases: dict[object, list[ItemResult]] = {}
        for result in self.shown:
            self._cases.setdefault(result.item.case or id(result), []).append(result)

    @property
    def cases(self) -> list[list[ItemResult]]:
        return list(self._cases.values())

    @cached_property
    def sections(self) -> dict[Verdict, list[CaseRuns]]:
        """A case's runs stay together, under the worst of their verdicts."""
        sections: dict[Verdict, list[CaseRuns]] = {verdict: [] for verdict in WORST_FIRST}
        for runs in self._cases.values():
            case = runs[0].item.case or ""
            trials = self._run.tally.table.items.cases.get(case, NO_TRIALS)
            pages = [self._pages[id(run)] for run in sorted(runs, key=lambda run: run.item.repetition)]
            worst = min([run.verdict for run in runs], key=WORST_FIRST.index)
            sections[worst].append(
                CaseRuns(line(case, 100) if trials.runs > 1 else "", Bar(*trials[:3]), pages)
            )
        return {verdict: cases for verdict, cases in sections.items() if cases}

    def links(self) -> PageLinks:
        """A case leads to its worst run, a verdict to its section, and a metric's failures to their list."""
        links = PageLinks()
        for result in sorted(self.shown, key=lambda result: WORST_FIRST.index(result.verdict)):
            links.by_id.setdefault(line(result.id), f"#{self._anchors[id(result)]}")
        for runs in self._cases.values():
            links.add(self.worst(runs, None), case=runs[0].item.case or runs[0].id)
        for verdict in self.sections:
            links.add(verdict.value, verdict=verdict.value)
        for key in self.metric_failures:
            links.add(anchor_of("failures", key), metric=key, verdict="fail")
        return links

    def worst(self, runs: Sequence[ItemResult], key: str | None) -> str:
        """The anchor of the run that did worst on one metric, or on all of them."""
        return self._anchors[id(min(runs, key=lambda run: (_standing(run, key), _standing(run, None))))]

    def group_members(self) -> dict[str, list[ItemAnchor]]:
        """By each failure group's id."""
        return self._links(lambda result: [key.id for key in failure_groups_of(result)])

    @cached_property
    def metric_failures(self) -> dict[str, list[ItemAnchor]]:
        """By metric key. An error of the agent fails every metric, as in the figures."""
        found = self._links(
            lambda result: [
                key
                for key, score in result.scores.items()
                if score.verdict is Verdict.FAIL or result.error is not None
            ]
        )
        return {key: found[key] for key in self._run.metrics if key in found}

    def _links(self, lists_of: Callable[[ItemResult], Iterable[str]]) -> dict[str, list[ItemAnchor]]:
        lists: dict[str, list[ItemAnchor]] = {}
        for result in self.shown:
            for name in lists_of(result) if result.verdict is Verdict.FAIL else ():
                lists.setdefault(name, []).append(ItemAnchor(line(result.id, 40), self._anchors[id(result)]))
        if sum(map(len, lists.values())) <= MAX_LINKS:
            return lists
        return {name: links[: max(1, MAX_LINKS // len(lists))] for name, links in lists.items()}

    def _prompt_number(self, text: str) -> int | None:
        """A long system prompt tends to be the same in every item, so the page holds it once."""
        if len(text) >= _SHARED_PROMPT and len(self.prompts) < _MAX_PROMPTS:
            self.prompts.setdefault(text, len(self.prompts) + 1)
        return self.prompts.get(text)


def _standing(result: ItemResult, key: str | None) -> tuple[int, float]:
    """Lowest for the worst run."""
    if result.error is not None:
        return 0, 0.0
    if key is None:
        values = [score.high for score in result.scores.values() if score.coverage]
        return WORST_FIRST.index(result.verdict), fmean(values) if values else 1.0
    if (score := result.scores.get(key)) is None or score.state is State.NOT_APPLICABLE:
        return len(WORST_FIRST), 1.0
    return WORST_FIRST.index(score.verdict), score.high
