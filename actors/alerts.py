"""A sink that speaks up when the pass rate is too low, when measurements are being lost, and on recovery."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Literal

from attrs import define, frozen

from evalnest.kernel import Place, place_of
from evalnest.model import ItemResult, UsageError, Verdict
from evalnest.model.events import Event, ItemSettled, LossNoted, SourceSettled
from evalnest.model.score import WORST_FIRST

EVIDENCE = math.log(1000)
"""The log of the likelihood ratio that is beyond chance. It is high, since every item is another look."""
LEAST_TO_RECOVER = 10
"""How many items it takes to say that a problem is over. An empty window says nothing."""
STEPS = 60
RETRY_AFTER = 10.0

Problem = Literal["pass_rate", "loss"]


@frozen
class Alert:
    """The start or the end of a problem, as `alert_sink` reports it. It quotes no conversation."""

    problem: Problem
    firing: bool
    """False once the problem is over."""
    rate: float
    """The window's pass rate, or its share of items that lost a measurement."""
    limit: float
    items: int
    """How many items the rate stands for."""
    message: str

    def __str__(self) -> str:
        return self.message


def alert_sink(
    notify: Callable[[Alert], Any],
    *,
    min_pass_rate: float,
    metric: str | None = None,
    max_lost: float = 0.05,
    window: float | timedelta = 600.0,
) -> Callable[[Event], Any]:
    """A sink that calls `notify`, sync or async, when a problem begins and when it is over.

    It watches the items of the last `window` seconds: their verdicts, or those of `metric`, which is a
    metric's name or its `source:metric` key. If `notify` raises, it is called again with a later item.
    """
    seconds = window.total_seconds() if isinstance(window, timedelta) else window
    if not callable(notify):
        raise UsageError(f"{notify=} is not a function; give one that takes an Alert")
    if not (0 < min_pass_rate <= 1 and 0 <= max_lost < 1 and 0 < seconds < math.inf):
        raise UsageError(f"{min_pass_rate=}, {max_lost=}, {window=}; give shares such as 0.9, and seconds")
    watch = _Watch(metric, min_pass_rate, max_lost, seconds)

    def alerts(event: Event) -> None:
        for alert in watch.changes(event):
            notify(alert)

    async def async_alerts(event: Event) -> None:
        for alert in watch.changes(event):
            await notify(alert)

    return async_alerts if place_of(notify) is Place.HOST else alerts


@define
class _Share:
    """How many items were bad. Each that was seen has the inverse of its sampling probability as weight."""

    items: float = 0.0
    """All that could have been bad, seen or not."""
    seen: float = 0.0
    bad: float = 0.0
    bad_squares: float = 0.0

    def __iadd__(self, other: "_Share") -> "_Share":
        self.items += other.items
        self.seen += other.seen
        self.bad += other.bad
        self.bad_squares += other.bad_squares
        return self

    @property
    def total(self) -> float:
        """The larger estimate, so that a sample which favours errors raises no alarm before it fills."""
        return max(self.items, self.seen)

    def is_above(self, limit: float) -> bool:
        """Beyond chance, by the binomial likelihood ratio at the sample's effective size."""
        if not self.bad or (share := self.bad / self.total) <= limit:
            return False
        if not limit:
            return True
        divergence = share * math.log(share / limit)
        if share < 1:
            divergence += (1 - share) * math.log((1 - share) / (1 - limit))
        return divergence * self.total * self.bad / self.bad_squares > EVIDENCE

    def is_within(self, limit: float) -> bool:
        return self.seen >= LEAST_TO_RECOVER and self.bad <= limit * self.seen + 1e-9


class _Window:
    """The sum of the latest shares, kept in steps so that its size does not grow with the traffic."""

    def __init__(self, seconds: float) -> None:
        self.sum = _Share()
        self._step, self._latest = seconds / STEPS, 0
        self._steps: defaultdict[int, _Share] = defaultdict(_Share)

    def add(self, when: float, share: _Share) -> None:
        if (step := int(when / self._step)) > self._latest:
            self._latest, self.sum = step, _Share()
            for other in list(self._steps):
                if other > step - STEPS:
                    self.sum += self._steps[other]
                else:
                    del self._steps[other]
        self._steps[self._latest] += share
        self.sum += share


class _Watch:
    def __init__(self, metric: str | None, min_pass_rate: float, max_lost: float, seconds: float) -> None:
        self._metric, self._seconds, self._min_pass_rate = metric, seconds, min_pass_rate
        self._limits: dict[Problem, float] = {"pass_rate": 1 - min_pass_rate, "loss": max_lost}
        self._windows = {problem: _Window(seconds) for problem in self._limits}
        self._firing = dict.fromkeys(self._limits, False)
        self._retry_at = -math.inf
        self._has_metric: dict[str, bool] = {}
        """For each source that has scored an item. One that samples says nothing of the items it skips."""

    def changes(self, event: Event) -> Iterator[Alert]:
        """An alert counts as given only once the next is asked for."""
        if isinstance(event, SourceSettled) and self._is_watched(event):
            weights = {event.source: event.weight}
            failures, losses = self._shares(ItemResult(event.item, event.scores, Verdict.PASS, {}, weights))
        elif isinstance(event, ItemSettled) and not self._was_counted(event.result):
            failures, losses = self._shares(event.result)
        elif isinstance(event, LossNoted):
            failures, losses = _Share(), _Share(*[event.count] * 4)
        else:
            return
        now = time.monotonic()
        self._windows["pass_rate"].add(now, failures)
        self._windows["loss"].add(now, losses)
        for problem, limit in self._limits.items():
            share, firing = self._windows[problem].sum, self._firing[problem]
            if now >= self._retry_at and (share.is_within(limit) if firing else share.is_above(limit)):
                self._retry_at = now + RETRY_AFTER
                yield self._alert(problem, not firing, share)
                self._firing[problem], self._retry_at = not firing, now

    def _is_watched(self, event: SourceSettled) -> bool:
        """One metric is watched as its source settles, so that a slow source delays no alert on it."""
        if any(self._metric in (key, key.partition(":")[2]) for key in event.scores):
            self._has_metric[event.source] = True
        return event.source == self._only_source()

    def _was_counted(self, result: ItemResult) -> bool:
        sources = {*(result.weights or ()), *[key.partition(":")[0] for key in result.scores]}
        return self._only_source() in sources

    def _only_source(self) -> str | None:
        """The source of the metric. Where several have it, an item counts once, when all have settled."""
        found = [source for source, has in self._has_metric.items() if has]
        return found[0] if self._metric is not None and len(found) == 1 else None

    def _shares(self, result: ItemResult) -> tuple[_Share, _Share]:
        """What the item adds to the failures and to the losses."""
        weights, found = result.weights or {}, defaultdict[Verdict, list[float]](list)
        for key, score in result.scores.items():
            source, _, name = key.partition(":")
            self._has_metric.setdefault(source, False)
            if self._metric in (None, key, name):
                self._has_metric[source] = True
                found[score.verdict].append(weights.get(source, 1.0))
        if self._metric is None and result.error is not None:
            found = defaultdict(list, {Verdict.FAIL: [1.0]})
        failed, unknown, passed = (min(found[verdict], default=0.0) for verdict in WORST_FIRST)
        absent = not (failed or unknown or passed or found[Verdict.NOT_APPLICABLE])
        if absent and not any(self._has_metric.get(name, True) for name in weights if not weights[name]):
            unknown = 1.0  # no source has the metric, which must not pass for health
        if unknown and (self._metric is not None or result.verdict is not Verdict.PASS):
            passed = 0.0
        decided = failed or passed
        undecided = 0.0 if decided else unknown or min(found[Verdict.NOT_APPLICABLE], default=0.0)
        return (
            _Share(1 - undecided, decided, failed, failed**2),
            _Share(1, unknown or decided or undecided, unknown, unknown**2),
        )

    def _alert(self, problem: Problem, firing: bool, share: _Share) -> Alert:
        bad, items = share.bad / share.seen, round(share.total)
        among = f"of {items:,} in the last {self._seconds:g} s"
        subject = "" if self._metric is None else f"{self._metric}: "
        if problem == "loss":
            rate, limit = bad, self._limits[problem]
            state = "measurements are being lost" if firing else "measurements are no longer being lost"
            detail = f"{rate:.0%} {among} were lost, and the limit is {limit * 100:g}%"
        else:
            rate, limit = 1 - bad, self._min_pass_rate
            state = "the pass rate is too low" if firing else "the pass rate has recovered"
            detail = f"{rate:.0%} {among} passed, and the limit is {limit * 100:g}%"
        return Alert(problem, firing, rate, limit, items, f"{subject}{state}; {detail}")
