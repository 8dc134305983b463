"""What a run produces for each item and each source."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import Any

from attrs import field, frozen

from evalnest.model.item import Item
from evalnest.model.score import Score, Verdict
from evalnest.model.splitting import agent_views

Key = tuple[int, int]
"""An item's place in a run: the position of its input, and its turn where one input gave several items."""

_NO_AGENTS: Mapping[str, ItemResult] = {}


@frozen
class Outcome:
    """All that one source said of one item."""

    scores: Mapping[str, Score]
    """By `source:metric`."""
    agents: Mapping[str, Mapping[str, Score]] | None = None
    """For a workflow, the scores of each agent's part."""
    leaves: tuple[Score | None, ...] | None = None
    """Set only when something was skipped: the leaves that need no second try, and None for the others.

    Empty when all of them need one.
    """
    weight: float = 1.0
    """How many items this one stands for: the inverse of its sampling probability, or 0 if sampled out."""


@frozen
class ItemResult:
    """An item with its scores from every source, and the verdict that follows from them."""

    item: Item
    scores: Mapping[str, Score]
    """By `source:metric`. A source that sampled the item out has no entry."""
    verdict: Verdict
    agents: Mapping[str, ItemResult] = field(factory=dict)
    """For a workflow, the result of each agent's part. They explain the verdict and do not change it."""
    weights: Mapping[str, float] | None = None
    """The `Outcome.weight` of each source where it is not 1."""
    time: float | None = field(default=None, eq=False)
    """When the item was admitted, in seconds since the epoch. None where the record does not say."""

    @property
    def id(self) -> str:
        return self.item.id or ""

    @property
    def error(self) -> str | None:
        """How the agent or its workflow failed, if it did."""
        return _failure(self.item)


def conclude(
    item: Item, outcomes: Mapping[str, Outcome], optional: Collection[str] = (), time: float | None = None
) -> ItemResult:
    """An item's result, from the outcome of each source. `optional` names the sources that may be unknown."""
    scores: Mapping[str, Score] = {}
    weights: dict[str, float] | None = None
    failed, passed, unknown = _failure(item) is not None, False, False
    for source, outcome in outcomes.items():
        scores = {**scores, **outcome.scores} if scores else outcome.scores
        if outcome.weight != 1.0:
            weights = {**(weights or {}), source: outcome.weight}
        for score in outcome.scores.values():
            if score.verdict == "pass":  # on this hot path, strings are quicker than looking up enum members
                passed = True
            elif score.verdict == "fail":
                failed = True
            elif score.state != "not_applicable" and source not in optional:
                unknown = True
    verdict = Verdict.FAIL if failed else Verdict.PASS if passed and not unknown else Verdict.INCONCLUSIVE
    if item.workflow is None:
        return ItemResult(item, scores, verdict, _NO_AGENTS, weights, time)
    agents = {
        name: conclude(view, {source: _part(outcome, name) for source, outcome in outcomes.items()}, optional)
        for name, view in agent_views(item).items()
    }
    return ItemResult(item, scores, verdict, agents, weights, time)


def unmeasured(keys: Iterable[str], why: str, weight: float = 1.0) -> Outcome:
    """The outcome of a source that had nothing to score."""
    return Outcome({key: Score.not_measured(why, name=key.partition(":")[2]) for key in keys}, weight=weight)


def _part(outcome: Outcome, agent: str) -> Outcome:
    if outcome.agents is not None:
        return Outcome(outcome.agents.get(agent, {}), weight=outcome.weight)
    lost = outcome.leaves is not None or not any(score.coverage for score in outcome.scores.values())
    return unmeasured(
        outcome.scores if lost else (), "the source did not score this agent's part", outcome.weight
    )


def _failure(item: Item) -> str | None:
    return item.error if item.error is not None or item.workflow is None else item.workflow.fault


class SourceStatus(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    """Some items were skipped."""
    SKIPPED = "skipped"
    """Items were skipped, and none was scored whole."""


@frozen(kw_only=True)
class SourceResult:
    """How one source fared. Counts are of items: submitted = scored + sampled_out + skipped + pending."""

    name: str
    required: bool = True
    metrics: Mapping[str, str] = field(factory=dict)
    """The fingerprint of each top-level metric, by key."""
    specs: Mapping[str, str] = field(factory=dict)
    """By fingerprint, the text after `-m` that named a metric, so that an export can name it again."""
    scored: int = 0
    skipped: int = 0
    """Items that lost at least one measurement."""
    sampled_out: int = 0
    pending: int = 0
    last_error: str | None = None
    run_id: str | None = None
    """The first hosted run. Each score's provenance names its own."""
    report_url: str | None = None

    @property
    def submitted(self) -> int:
        return self.scored + self.sampled_out + self.skipped + self.pending

    @property
    def status(self) -> SourceStatus:
        if not self.skipped:
            return SourceStatus.OK
        return SourceStatus.DEGRADED if self.scored else SourceStatus.SKIPPED


@frozen
class EarlyStop:
    """A run was stopped because its verdict was settled."""

    remaining: int
    """How many cases were not run."""
    confidence: float
    verdict: Verdict = Verdict.INCONCLUSIVE
    """The verdict that was reached for all the cases."""
    gate: Mapping[str, Any] = field(factory=dict)
    """The gate that it was reached under, as plain data. Under another gate the run is unfinished."""


@frozen
class BaselineVerdict:
    verdict: Verdict
    text: str


@frozen(kw_only=True)
class RunInfo:
    """What a report says about the run itself."""

    id: str = ""
    title: str = "Evaluation report"
    subject: str | None = None
    """What was evaluated, such as an agent's name and version."""
    started: str | None = None
    """ISO 8601, in UTC."""
    duration: float | None = None
    complete: bool = True
    """False for a snapshot or an interrupted run. Items may be missing, so it cannot pass."""
    audit_hash: str | None = None
    """The head of the journal's hash chain."""
    parameters: Mapping[str, Any] = field(factory=dict)
    """Whatever the user wants on record, such as a model's name or a prompt's version."""
    commit: str | None = None
    """The git commit of the working directory, followed by `-dirty` if tracked files had changed."""
    retried: int = 0
    """How many cases a resume ran again."""
    overrides: tuple[str, ...] = ()
    """The changes that a resume was told to accept."""
    stopped_early: EarlyStop | None = None
    notes: tuple[str, ...] = ()
    """What a reader should know of a stored run: that records were lost, erased or dropped by retention."""
    baseline: BaselineVerdict | None = None
    """How the run compared with the baseline that it was given."""
