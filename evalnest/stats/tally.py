"""A run's running sums, which can be stored as plain data and merged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from attrs import astuple, define, evolve, frozen

from evalnest.model import ItemResult, Score, Usage, Verdict
from evalnest.stats.failure_groups import FailureTable
from evalnest.stats.failures import failures_of
from evalnest.stats.metrics import MetricTable, source_of

TALLY_VERSION = 2
"""Raise it when `to_data` or the way of counting changes. A stored tally of another is counted again."""
MAX_TAGS = 200
MAX_TOOLS = 500
OTHER_TOOLS = "(other tools)"
MAX_EXAMPLES = 3


@frozen
class Example:
    """An item that did not pass, and why."""

    item: str
    key: str | None
    reason: str


class JudgeVersion(NamedTuple):
    """The judge model and the rubric version behind one leaf score."""

    leaf: str
    model: str | None
    rubric_version: str | None


@define
class ToolCounts:
    calls: int = 0
    failed: int = 0


@define
class UsageTotals:
    """Tokens and US dollars, each with the number of items that reported them."""

    input_tokens: int = 0
    output_tokens: int = 0
    items_with_tokens: int = 0
    cost: float = 0.0
    items_with_cost: int = 0

    def add(self, usage: Usage) -> None:
        if usage.input_tokens is not None and usage.output_tokens is not None:
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.items_with_tokens += 1
        if usage.cost is not None:
            self.cost += usage.cost
            self.items_with_cost += 1

    @property
    def usage(self) -> Usage:
        cost = round(self.cost, 10) if self.items_with_cost else None
        return (
            Usage(self.input_tokens, self.output_tokens, cost) if self.items_with_tokens else Usage(cost=cost)
        )

    def __add__(self, other: "UsageTotals") -> "UsageTotals":
        return UsageTotals(*[a + b for a, b in zip(astuple(self), astuple(other), strict=True)])

    def __bool__(self) -> bool:
        return bool(self.items_with_tokens or self.items_with_cost)


class Tally:
    """Running sums over results, which it takes in any order and does not keep.

    Memory grows with the number of metrics, tags, workflow agents and named cases, never with items. A
    tally belongs to one thread; hand `copy()` to another.
    """

    def __init__(self, results: Iterable[ItemResult] = ()) -> None:
        self.table = MetricTable()
        self.tags: dict[str, MetricTable] = {}
        self.tags_left_out = False
        """True once a tag was met beyond the first `MAX_TAGS`."""
        self.agents: defaultdict[str, Tally] = defaultdict(Tally)
        self.usage: dict[str, Usage] = {}
        """The tokens and cost of judging, by source. Workflow agents' parts are in their own tallies."""
        self.agent_usage = UsageTotals()
        self.user_usage = UsageTotals()
        """Of the simulated user."""
        self.judges: defaultdict[str, set[JudgeVersion]] = defaultdict(set)
        self.examples: defaultdict[tuple[str | None, Verdict], list[Example]] = defaultdict(list)
        """The first few failed and inconclusive items, by metric key, or by None for items' verdicts."""
        self.tag_examples: defaultdict[tuple[str, Verdict], list[Example]] = defaultdict(list)
        self.lacking: dict[str, str] = {}
        """By metric key, the reason of a score whose item lacked the expectation to compare with."""
        self.failures = FailureTable()
        self.tools: dict[str, ToolCounts] = {}
        self._add_all(results)

    def add(self, result: ItemResult, weights: Mapping[str, float] | None = None) -> None:
        """Count a result. `weights` are inverse sampling probabilities by source, by default the result's."""
        weights = weights or result.weights
        self._add_scores(result, weights)
        self._add_activity(result, weights)

    def _add_all(self, results: Iterable[ItemResult]) -> None:
        """Most items pass with the very same scores, so a count of them is enough."""
        usual: Mapping[str, Score] | None = None
        repeats = 0
        for result in results:
            item, weights = result.item, result.weights
            alone = item.case is None and not item.tags and not weights
            if alone and result.scores is usual and result.verdict == "pass":
                repeats += 1
            elif self._add_scores(result, weights) and alone:
                if repeats:
                    self.table.add_full_passes(usual or (), repeats)
                usual, repeats = result.scores, 0
            self._add_activity(result, weights)
        self.table.add_full_passes(usual or (), repeats)

    def _add_scores(self, result: ItemResult, weights: Mapping[str, float] | None) -> bool:
        """Returns whether there was nothing to them but passes of value 1."""
        item, passed = result.item, result.verdict == "pass"
        error = None if passed else result.error  # an item with an error never passes
        plain = self.table.add(result, item.case, error is not None, weights)
        if item.tags:
            for tag in dict.fromkeys(item.tags):
                if tag not in self.tags:
                    if self.tags_left_out or len(self.tags) == MAX_TAGS:
                        self.tags_left_out = True
                        continue
                    self.tags[tag] = MetricTable()
                self.tags[tag].add(result, item.case, error is not None, weights)
                if not passed and len(kept := self.tag_examples[tag, result.verdict]) < MAX_EXAMPLES:
                    kept.append(_explain(result))
        for key, score in result.scores.items():
            if score.children or score.provenance is not None:
                plain = False
                self._add_provenance(key, score)
            if not plain and (score.verdict != "pass" or error is not None):
                self._add_example(result, error, key, score)
        if not passed:
            if len(kept := self.examples[None, result.verdict]) < MAX_EXAMPLES:
                kept.append(_explain(result))
            self.failures.add(result.id, item.case, failures_of(result))
        return plain

    def _add_activity(self, result: ItemResult, weights: Mapping[str, float] | None) -> None:
        """The calls, the tokens and a workflow's parts."""
        item = result.item
        for call in item.tool_calls or ():
            counts = self.tools.get(call.name) or self._tool(call.name)
            counts.calls += 1
            if call.outcome == "error":
                counts.failed += 1
        if item.telemetry is not None and item.telemetry.usage is not None:
            self.agent_usage.add(item.telemetry.usage)
        if item.user_telemetry is not None and item.user_telemetry.usage is not None:
            self.user_usage.add(item.user_telemetry.usage)
        if result.agents:
            for name, part in result.agents.items():
                self.agents[name].add(part, weights)

    def copy(self) -> "Tally":
        """A snapshot that later results do not change."""
        snapshot = Tally()
        snapshot.merge(self)
        return snapshot

    def of_tag(self, tag: str) -> "Tally":
        """The verdicts, metrics and examples of one of `tags`, for reading only."""
        part = Tally()
        part.table = self.tags[tag]
        for verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE):
            part.examples[None, verdict] = self.tag_examples.get((tag, verdict), [])
        return part

    def merge(self, other: "Tally") -> None:
        """Count all that `other` has counted. It stays as it is, and the two share nothing."""
        self.table.merge(other.table)
        self._merge_tags(other)
        for name, part in other.agents.items():
            self.agents[name].merge(part)
        for source, spent in other.usage.items():
            self._add_usage(source, spent)
        self.agent_usage += other.agent_usage
        self.user_usage += other.user_usage
        for key, judges in other.judges.items():
            self.judges[key] |= judges
        for kind, examples in other.examples.items():
            self.examples[kind] = [*self.examples[kind], *examples][:MAX_EXAMPLES]
        self.lacking = other.lacking | self.lacking
        self.failures.merge(other.failures)
        for name, theirs in other.tools.items():
            mine = self._tool(name)
            mine.calls += theirs.calls
            mine.failed += theirs.failed

    def rename_source(self, old: str, new: str) -> None:
        """Count all of the source `old` under `new`, a name that is not yet in use."""

        def renamed(key: str) -> str:
            return new + key[len(old) :] if source_of(key) == old else key

        for table in (self.table, *self.tags.values()):
            table.rename(renamed)
        self.failures.rename(renamed)
        for part in self.agents.values():
            part.rename_source(old, new)
        self.usage = {renamed(source): spent for source, spent in self.usage.items()}
        self.lacking = {renamed(key): reason for key, reason in self.lacking.items()}
        self.judges = defaultdict(set, {renamed(key): judges for key, judges in self.judges.items()})
        kept = {(key and renamed(key), verdict): each for (key, verdict), each in self.examples.items()}
        self.examples = defaultdict(list, kept)
        for examples in (*self.examples.values(), *self.tag_examples.values()):
            examples[:] = [evolve(each, key=each.key and renamed(each.key)) for each in examples]

    def to_data(self) -> dict[str, Any]:
        """Plain JSON data, in the form that `TALLY_VERSION` names."""
        return {
            "table": self.table.to_data(),
            "tags": {tag: table.to_data() for tag, table in self.tags.items()},
            "tags_left_out": self.tags_left_out,
            "agents": {name: part.to_data() for name, part in self.agents.items()},
            "usage": {source: list(astuple(spent)) for source, spent in self.usage.items()},
            "agent_usage": list(astuple(self.agent_usage)),
            "user_usage": list(astuple(self.user_usage)),
            "judges": {key: sorted(map(list, judges), key=str) for key, judges in self.judges.items()},
            "examples": _examples_data(self.examples),
            "tag_examples": _examples_data(self.tag_examples),
            "lacking": dict(self.lacking),
            "failures": self.failures.to_data(),
            "tools": {name: [each.calls, each.failed] for name, each in self.tools.items()},
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        tally = cls()
        tally.table = MetricTable.from_data(data["table"])
        tally.tags = {tag: MetricTable.from_data(table) for tag, table in data["tags"].items()}
        tally.tags_left_out = data["tags_left_out"]
        tally.agents.update({name: cls.from_data(part) for name, part in data["agents"].items()})
        tally.usage = {source: Usage(*spent) for source, spent in data["usage"].items()}
        tally.agent_usage = UsageTotals(*data["agent_usage"])
        tally.user_usage = UsageTotals(*data["user_usage"])
        for key, judges in data["judges"].items():
            tally.judges[key] = {JudgeVersion(*judge) for judge in judges}
        for mine, name in ((tally.examples, "examples"), (tally.tag_examples, "tag_examples")):
            for key, verdict, examples in data[name]:
                mine[key, Verdict(verdict)] = [Example(*each) for each in examples]
        tally.lacking = dict(data["lacking"])
        tally.failures = FailureTable.from_data(data["failures"])
        tally.tools = {name: ToolCounts(*counts) for name, counts in data["tools"].items()}
        return tally

    def _add_example(self, result: ItemResult, error: str | None, key: str, score: Score) -> None:
        if error is not None:
            if len(kept := self.examples[key, Verdict.FAIL]) < MAX_EXAMPLES:
                kept.append(_explain(result))
        elif score.state == "not_applicable":
            if key not in self.lacking and score.lacks_expectation:
                self.lacking[key] = score.reason
        elif len(kept := self.examples[key, score.verdict]) < MAX_EXAMPLES:
            kept.append(Example(result.id, key, _reason(score)))

    def _tool(self, name: str) -> ToolCounts:
        """An agent may invent tools without end, so only so many are told apart."""
        named = name in self.tools or len(self.tools) < MAX_TOOLS
        return self.tools.setdefault(name if named else OTHER_TOOLS, ToolCounts())

    def _add_usage(self, source: str, usage: Usage) -> None:
        spent = self.usage.get(source)
        self.usage[source] = usage if spent is None else spent + usage

    def _add_provenance(self, key: str, score: Score) -> None:
        if (origin := score.provenance) is not None:
            judge = (score.name, origin.model, origin.rubric_version)
            if judge not in self.judges[key] and (origin.model or origin.rubric_version):
                self.judges[key].add(JudgeVersion(*judge))
            if origin.usage is not None:
                self._add_usage(source_of(key), origin.usage)
        for child in score.children:
            if child.children or child.provenance is not None:
                self._add_provenance(key, child)

    def _merge_tags(self, other: "Tally") -> None:
        """A tag that either side may have left out is dropped, since its counts would be short."""
        if other.tags_left_out:
            self.tags = {tag: table for tag, table in self.tags.items() if tag in other.tags}
        for tag, table in other.tags.items():
            if tag in self.tags or not self.tags_left_out:
                self.tags.setdefault(tag, MetricTable()).merge(table)
        self.tags_left_out |= other.tags_left_out or len(self.tags) > MAX_TAGS
        self.tags = dict(list(self.tags.items())[:MAX_TAGS])
        for kind, examples in other.tag_examples.items():
            if kind[0] in self.tags:
                self.tag_examples[kind] = [*self.tag_examples[kind], *examples][:MAX_EXAMPLES]


def _examples_data(examples: Mapping[Any, list[Example]]) -> list[Any]:
    return [
        [key, verdict.value, [list(astuple(each)) for each in kept]]
        for (key, verdict), kept in examples.items()
    ]


def _explain(result: ItemResult) -> Example:
    if result.error is not None:
        return Example(result.id, None, f"the agent failed: {result.error}")
    if result.item.unreadable is not None:
        return Example(result.id, None, result.item.unreadable)
    for key, score in result.scores.items():
        if score.verdict is Verdict.FAIL if result.verdict is Verdict.FAIL else score.unknown:
            return Example(result.id, key, _reason(score))
    return Example(result.id, None, "nothing was measured")


def _reason(score: Score) -> str:
    """A failed composite is explained by its worst failed part, down to the leaf."""
    failed = [child for child in score.children if score.shares and child.verdict is Verdict.FAIL]
    if failed and score.verdict is Verdict.FAIL:
        worst = min(failed, key=lambda child: (-child.severity.rank, child.high))
        return f"{worst.name}: {_reason(worst)}"
    return score.reason or (str(score.verdict) if score.value is None else f"scored {score.value:.3g}")
