"""What the agent's runs took in dollars, tokens and seconds, and limits on their rise."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from statistics import fmean

from attrs import frozen

from evalnest.analysis.gate import Finding
from evalnest.analysis.pairing import Pairing, RunByCase
from evalnest.formatting import count, duration, money, percent
from evalnest.model import Verdict
from evalnest.model.score import decide
from evalnest.stats.intervals import quantile

FIGURES = {"cost": "cost", "tokens": "tokens", "latency_p50": "latency", "latency_p95": "latency"}
"""Each figure, and the resource that it sums up."""
LABELS = {
    "cost": "cost per item",
    "tokens": "tokens per item",
    "latency_p50": "p50 latency",
    "latency_p95": "p95 latency",
}


@frozen
class ResourceUse:
    value: float | None
    """None if no item reported it."""
    measured: int
    """How many items did."""


@frozen
class ResourceChange:
    """One figure in two runs, over the cases that have it in both."""

    base: float | None
    new: float | None
    unmeasured: int
    """The shared cases in which a finished run did not report it."""

    @property
    def rise(self) -> float | None:
        """As a share of `base`: 0.2 is a fifth more, and -0.5 is half."""
        if self.base is None or self.new is None:
            return None
        return round(self.new / self.base - 1, 10) if self.base else math.inf if self.new else 0.0


def use(run: RunByCase) -> dict[str, ResourceUse]:
    found = {name: run.resources[resource].values() for name, resource in FIGURES.items()}
    return {name: ResourceUse(_figure(name, each), sum(map(len, each))) for name, each in found.items()}


def changes(pairing: Pairing) -> dict[str, ResourceChange]:
    return {name: _change(pairing, name) for name in FIGURES}


def findings(moved: Mapping[str, ResourceChange], limits: Mapping[str, float]) -> Iterator[Finding]:
    """`limits` holds the rise that is allowed, by resource."""
    for name, change in moved.items():
        if (limit := limits.get(FIGURES[name])) is None:
            continue
        if change.rise is None or change.base is None or change.new is None:
            yield Finding(Verdict.INCONCLUSIVE, f"{LABELS[name]}: no case reports it in both runs")
            continue
        within = change.rise <= limit
        text = f"{shown(name, change.base)} to {shown(name, change.new)} ({shown_rise(change.rise)})"
        text += f", may rise by {percent(limit)}"
        if change.unmeasured:
            text += f"; not reported in {count(change.unmeasured, 'case')}"
        verdict = decide(passes_at_worst=within and not change.unmeasured, passes_at_best=within)
        yield Finding(verdict, f"{LABELS[name]}: {text}")


def shown(name: str, value: float) -> str:
    return money(value) if name == "cost" else f"{value:,.0f}" if name == "tokens" else duration(value)


def shown_rise(rise: float) -> str:
    if math.isinf(rise):
        return "up from nothing"
    if not rise:
        return "the same"
    return f"{1 + rise:,.1f}".removesuffix(".0") + " times" if rise >= 1 else f"{rise:+.1%}"


def _change(pairing: Pairing, name: str) -> ResourceChange:
    before, after = pairing.before, pairing.after
    old, new = before.resources[FIGURES[name]], after.resources[FIGURES[name]]
    if not old or not new:
        return ResourceChange(None, None, len(pairing.base_case))
    both = [(old[base], new[case]) for case, base in pairing.base_case.items() if base in old and case in new]
    unmeasured = sum(
        len(old.get(base, ())) < before.finished(base) or len(new.get(case, ())) < after.finished(case)
        for case, base in pairing.base_case.items()
    )
    return ResourceChange(
        _figure(name, [pair[0] for pair in both]), _figure(name, [pair[1] for pair in both]), unmeasured
    )


def _figure(name: str, by_case: Iterable[list[float]]) -> float | None:
    if not (values := list(chain.from_iterable(by_case))):
        return None
    if FIGURES[name] == "latency":
        return quantile(sorted(values), 0.5 if name == "latency_p50" else 0.95)
    return fmean(values)
