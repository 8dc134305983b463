"""What `evaluate_agent` and `evaluate_workflow` return, as one of our reports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import agent_framework as maf
from attrs import evolve

from evalnest.model import (
    Effect,
    Item,
    ItemResult,
    Outcome,
    RunInfo,
    Score,
    Share,
    SourceResult,
    UsageError,
    Verdict,
)
from evalnest.model.results import conclude
from evalnest.model.rollup import roll_up
from evalnest.model.score import WORST_FIRST
from evalnest.providers.hosted.scale import Scale, check_scales
from evalnest.providers.maf.native import NativeResults
from evalnest.providers.maf.reading import OVERALL, free_name, item_results, left_out, read_scores
from evalnest.providers.maf.workflows import first_query, match_parts
from evalnest.reports import Report

WORKFLOW = "workflow"

Value = TypeVar("Value")


def to_report(
    results: maf.EvalResults | Sequence[maf.EvalResults],
    *,
    title: str | None = None,
    subject: str | None = None,
    scales: Mapping[str, Scale] | None = None,
) -> Report:
    """One report of the results of one or several evaluators, on the same items.

    Those of `as_maf_evaluator` keep their sources, trees and transcripts. Any other evaluator becomes one
    source; `scales` declares its scores' scales by name. A workflow's sub-results become per-agent results.
    """
    listed = list(results) if isinstance(results, Sequence) else [results]
    if not listed or not all(isinstance(each, maf.EvalResults) for each in listed):
        raise UsageError(f"{results!r:.80} is not what evaluate_agent or evaluate_workflow returns")
    check_scales(scales := scales or {})
    agents = dict.fromkeys(name for each in listed for name in each.sub_results)
    # With include_overall=False, MAF's top result only adds up the agents' counts.
    table = _ResultTable([each for each in listed if not (agents and each.eval_id == "aggregate")], scales)
    items, sources = table.results(), table.sources
    if agents:
        tables = {
            name: _ResultTable(
                [each.sub_results[name] for each in listed if name in each.sub_results], scales
            )
            for name in agents
        }
        sources = {name: each for t in tables.values() for name, each in t.sources.items()} | sources
        source = free_name(WORKFLOW, sources)
        items = list(_with_agents(items, {name: each.results() for name, each in tables.items()}, source))
        sources[source] = SourceResult(name=source, metrics={f"{source}:agents": ""}, scored=len(items))
    info = next((each.report.info for each in listed if isinstance(each, NativeResults)), RunInfo())
    return Report(items, sources, evolve(info, title=title or info.title, subject=subject))


class _ResultTable:
    """Scores by item and source. Evaluators share an item where both number their results by position."""

    def __init__(self, results: Sequence[maf.EvalResults], scales: Mapping[str, Scale]) -> None:
        self.sources: dict[str, SourceResult] = {}
        self._items: dict[str, Item] = {}
        self._outcomes: defaultdict[str, dict[str, Outcome]] = defaultdict(dict)
        for each in results:
            if isinstance(each, NativeResults):
                self._add_own(each.report)
        others = {
            self._add_foreign(each, scales): each for each in results if not isinstance(each, NativeResults)
        }
        for name, each in others.items():
            self._fill_gaps(name, each)

    def results(self) -> list[ItemResult]:
        optional = {name for name, source in self.sources.items() if not source.required}
        return [conclude(item, self._outcomes[id], optional) for id, item in self._items.items()]

    def _add_own(self, report: Report) -> None:
        for old, source in report.sources.items():
            name = free_name(old, self.sources)
            self.sources[name] = evolve(source, name=name, metrics=_renamed(source.metrics, old, name))
            for index, result in enumerate(report.items):
                self._items.setdefault(str(index), result.item)
                weight = (result.weights or {}).get(old, 1.0)
                self._outcomes[str(index)][name] = Outcome(_renamed(result.scores, old, name), weight=weight)

    def _add_foreign(self, results: maf.EvalResults, scales: Mapping[str, Scale]) -> str:
        name = free_name(results.provider.replace(":", " ") or "maf", self.sources)
        self.sources[name] = SourceResult(name=name)
        given = list(item_results(results))
        from_one = {str(number + 1): str(number) for number in range(max(len(given), len(self._items)))}
        counts_from_one = {each.item_id for each in given} == set(from_one)
        for position, each in enumerate(given, 1):
            id = from_one[each.item_id] if counts_from_one else each.item_id
            if not id.isdecimal() or name in self._outcomes.get(id, ()):
                id = free_name(f"{name}/{id or position}", self._items)
            label = f"item-{int(id) + 1}" if id.isdecimal() else id
            self._items.setdefault(id, Item(id=label, query=each.input_text, response=each.output_text))
            scores = read_scores(results, each, scales)
            self._outcomes[id][name] = Outcome({f"{name}:{key}": score for key, score in scores.items()})
        return name

    def _fill_gaps(self, name: str, results: maf.EvalResults) -> None:
        """Give a skipped score to each item that the evaluator left out, so that it cannot pass."""
        own = [id for id in self._items if name in self._outcomes[id]]
        keys = [*dict.fromkeys(key for id in own for key in self._outcomes[id][name].scores)]
        lost = left_out(results)
        gap = Outcome(
            {key: evolve(lost, name=key.partition(":")[2]) for key in keys or [f"{name}:{OVERALL}"]}
        )
        shared = [id for id in self._items if id.isdecimal()] if all(map(str.isdecimal, own)) else []
        ids = [*dict.fromkeys([*own, *shared])]
        counted = results.total + (results.result_counts or {}).get("errored", 0)
        for position in range(len(ids), max(counted, results.status != "completed")):
            ids.append(id := free_name(f"{name}/{position + 1}", self._items))
            self._items[id] = Item(id=id)
        scores = [self._outcomes[id].setdefault(name, gap).scores.values() for id in ids]
        losses = [[score.reason for score in each if score.cause] for each in scores]
        skipped = [reasons[0] for reasons in losses if reasons]
        origin = lost.provenance
        self.sources[name] = SourceResult(
            name=name,
            metrics=dict.fromkeys(gap.scores, ""),
            scored=len(ids) - len(skipped),
            skipped=len(skipped),
            last_error=skipped[-1] if skipped else None,
            run_id=origin.run_id if origin else None,
            report_url=results.report_url,
        )


def _renamed(by_key: Mapping[str, Value], old: str, new: str) -> dict[str, Value]:
    return {new + key[len(old) :]: value for key, value in by_key.items() if key.startswith(f"{old}:")}


def _with_agents(
    runs: Sequence[ItemResult], agents: Mapping[str, Sequence[ItemResult]], source: str
) -> Iterator[ItemResult]:
    """MAF passes a workflow only if every agent passes, so each run gets a score for that."""
    wholes = list(runs)
    parts: defaultdict[int, dict[str, ItemResult]] = defaultdict(dict)
    for name, own in agents.items():
        matched = match_parts([run.item for run in runs], [part.item for part in own])
        for index, part in zip(matched, own, strict=True):
            if index is None:
                index, alone = len(wholes), Item(id=f"{name}/{part.id}", query=first_query(part.item))
                wholes.append(ItemResult(alone, {}, Verdict.INCONCLUSIVE))
            parts[index][free_name(name, parts[index])] = part
    for index, run in enumerate(wholes):
        score = _all_passed(parts[index])
        verdicts = {score.verdict, run.verdict} if run.scores else {score.verdict}
        if parts[index]:
            worst = next(v for v in WORST_FIRST if v in verdicts)
            run = evolve(
                run, scores={**run.scores, f"{source}:agents": score}, verdict=worst, agents=parts[index]
            )
        yield run


def _all_passed(parts: Mapping[str, ItemResult]) -> Score:
    children = [
        Score.not_measured("its part is inconclusive", name=name)
        if part.verdict is Verdict.INCONCLUSIVE
        else Score(float(part.verdict is Verdict.PASS), name=name)
        for name, part in parts.items()
    ]
    return roll_up("agents", children, [Share(effect=Effect.VETO)] * len(children), threshold=1.0)
