"""Each source's counters, and the statistics that follow from them."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping

from attrs import asdict, evolve, frozen

from evalnest.actors.circuit import BreakerState
from evalnest.kernel import Statistics
from evalnest.model import Item, Outcome, SourceResult, Verdict
from evalnest.model.results import conclude

RECENT = 1000


@frozen(kw_only=True)
class SourceStatistics(SourceResult):
    """A source's counters, and its health over the last 1,000 items that it did not sample out."""

    queue_depth: int
    breaker: BreakerState
    crashes: int
    pass_rate: float | None
    """Of the items with a verdict, each weighted by the inverse of its sampling probability."""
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


class Account:
    def __init__(self, description: SourceResult) -> None:
        self.description = description
        self.scored = self.skipped = self.sampled_out = self.pending = 0
        self.promised = self.refused = 0
        """Inputs that a service took and turned away, before the ledger saw them. Submitters write these."""
        self.admitted = 0
        self.last_error: str | None = None
        self._run_id: str | None = None
        self._report_url: str | None = None
        self._recent: deque[tuple[Item, Outcome, float | None]] = deque(maxlen=RECENT)

    def count(self, item: Item, outcome: Outcome, seconds: float | None) -> None:
        self.pending -= 1
        if not outcome.weight:
            self.sampled_out += 1
            return
        self._recent.append((item, outcome, seconds))
        if outcome.leaves is None:
            self.scored += 1
        else:
            self.skipped += 1
            self.last_error = next(_losses(outcome), self.last_error)
        if self._run_id is None and self._report_url is None:
            self._find_hosted_run(outcome)

    def result(self) -> SourceResult:
        return evolve(
            self.description,
            scored=self.scored,
            skipped=self.skipped + self.refused,
            sampled_out=self.sampled_out,
            pending=self.pending + self.unseen,
            last_error=self.last_error,
            run_id=self._run_id,
            report_url=self._report_url,
        )

    @property
    def unseen(self) -> int:
        return max(self.promised - self.admitted, 0)

    def copy(self) -> "Account":
        twin = copy.copy(self)
        twin._recent = self._recent.copy()
        return twin

    def statistics(self, *, queue_depth: int, breaker: BreakerState, crashes: int) -> SourceStatistics:
        weights = dict.fromkeys(Verdict, 0.0)
        for item, outcome, _ in self._recent:
            weights[conclude(item, {"": outcome}).verdict] += outcome.weight
        decided = weights[Verdict.PASS] + weights[Verdict.FAIL]
        times = sorted(seconds for _, _, seconds in self._recent if seconds is not None)
        result = self.result()
        if not decided and result.last_error is None:  # a source that never gives a verdict must say why
            idle = (score for _, outcome, _ in reversed(self._recent) for score in outcome.scores.values())
            result = evolve(result, last_error=next((s.reason for s in idle if s.value is None), None))
        return SourceStatistics(
            **asdict(result, recurse=False),
            queue_depth=queue_depth,
            breaker=breaker,
            crashes=crashes,
            pass_rate=weights[Verdict.PASS] / decided if decided else None,
            latency_p50=times[len(times) // 2] if times else None,
            latency_p95=times[len(times) * 95 // 100] if times else None,
        )

    def _find_hosted_run(self, outcome: Outcome) -> None:
        for top in outcome.scores.values():
            if top.provenance is not None or top.children:
                for score in top.walk():
                    if (origin := score.provenance) and (origin.run_id or origin.report_url):
                        self._run_id, self._report_url = origin.run_id, origin.report_url
                        return


def _losses(outcome: Outcome) -> Iterator[str]:
    for scores in (outcome.scores, *(outcome.agents or {}).values()):
        for top in scores.values():
            yield from (score.reason for score in top.walk() if score.cause is not None)
