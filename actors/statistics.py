"""The counters and health of a run or a service, as `statistics()` gives them."""

from collections.abc import Mapping, Sequence

from attrs import asdict, evolve, frozen

from evalnest.actors.branch import SourceBranch
from evalnest.actors.circuit import BreakerState
from evalnest.actors.ledger import Recent
from evalnest.kernel import Statistics
from evalnest.model import Item, SourceResult, Verdict
from evalnest.model.results import conclude


@frozen(kw_only=True)
class SourceStatistics(SourceResult):
    """A source's counters, and its health over the last 1,000 items that it did not sample out."""

    queue_depth: int
    breaker: BreakerState
    crashes: int
    pass_rate: float | None
    """Of the items with a verdict, each weighted by the inverse of its sampling probability."""
    coverage: float | None
    """The share of the items that have a verdict. Those that it does not apply to are left out."""
    pass_rate_low: float | None
    """The pass rate if every item without a verdict had failed."""
    pass_rate_high: float | None
    """The pass rate if every item without a verdict had passed."""
    latency_p50: float | None
    latency_p95: float | None


@frozen(kw_only=True)
class RunStatistics:
    sources: Mapping[str, SourceStatistics]
    settled: int
    """Items that every source is done with."""
    journal_lost: int
    """Records that a service could not write."""
    journal_error: str | None
    sink_failures: int
    """Events that a sink raised on, timed out on or had no room for."""
    tree: Statistics
    """The supervision tree."""


def source_statistics(
    branch: SourceBranch, result: SourceResult, recent: Sequence[Recent]
) -> SourceStatistics:
    weights = dict.fromkeys(Verdict, 0.0)
    blank = Item()
    for failed, outcome, _ in recent:
        verdict = Verdict.FAIL if failed else conclude(blank, {"": outcome}).verdict
        if verdict is not Verdict.INCONCLUSIVE or any(score.unknown for score in outcome.scores.values()):
            weights[verdict] += outcome.weight
    total = sum(weights.values())
    decided = weights[Verdict.PASS] + weights[Verdict.FAIL]
    times = sorted(seconds for _, _, seconds in recent if seconds is not None)
    if not decided and result.last_error is None:  # a source that never gives a verdict must say why
        scores = (score for _, outcome, _ in reversed(recent) for score in outcome.scores.values())
        result = evolve(result, last_error=next((each.reason for each in scores if each.value is None), None))
    return SourceStatistics(
        **asdict(result, recurse=False),
        queue_depth=branch.breaker.queued,
        breaker=branch.breaker.circuit.state,
        crashes=branch.statistics().crashes,
        pass_rate=weights[Verdict.PASS] / decided if decided else None,
        coverage=decided / total if total else None,
        pass_rate_low=weights[Verdict.PASS] / total if total else None,
        pass_rate_high=1 - weights[Verdict.FAIL] / total if total else None,
        latency_p50=times[len(times) // 2] if times else None,
        latency_p95=times[len(times) * 95 // 100] if times else None,
    )
