"""Two or more runs of the same cases: each against the baseline, and which of them no other beats."""

from collections.abc import Mapping
from itertools import combinations

from attrs import frozen

from evalnest.analysis import resources
from evalnest.analysis.comparison import ComparisonOptions, RunDifferences, compare_pair
from evalnest.analysis.difference import Difference
from evalnest.analysis.pairing import Pairing, RunByCase
from evalnest.formatting import few
from evalnest.model import UsageError
from evalnest.stats.run import RunStats

BASELINE, NEW = "baseline", "new"
"""The names of two runs that the user did not name."""
_IN_A_SENTENCE = {BASELINE: "the baseline", NEW: "the new run"}


@frozen(kw_only=True)
class ComparedRun:
    """One run's column in the table of a comparison."""

    name: str
    stats: RunStats
    use: Mapping[str, resources.ResourceUse]
    """The agent's `cost` and `tokens` for each item, its `latency_p50` and its `latency_p95`."""
    differences: RunDifferences | None
    """From the baseline. None for the baseline itself."""
    beaten_by: tuple[str, ...]
    """The runs that measured no worse on quality and on cost, and better on one of them."""
    tied_with: tuple[str, ...]
    """The runs whose quality the data cannot tell from this one's."""


def compare_runs(runs: Mapping[str, RunStats], options: ComparisonOptions) -> dict[str, ComparedRun]:
    """The first run is the baseline. Raises `UsageError` if another shares no case with it."""
    baseline, *others = runs
    sources = [] if options.metrics is not None else [(runs[name], runs[name].sources) for name in others]
    required = {source for run, names in sources for source in names if run.requires(source)}
    optional = {source for _, names in sources for source in names} - required
    by_case = {name: RunByCase(run, _IN_A_SENTENCE.get(name, name), optional) for name, run in runs.items()}
    use = {name: resources.use(run) for name, run in by_case.items()}
    price = cost_measure(use)
    differences: dict[str, RunDifferences] = {}
    beaten_by: dict[str, list[str]] = {name: [] for name in runs}
    tied_with: dict[str, list[str]] = {name: [] for name in runs}
    for first, second in combinations(runs, 2):
        before, after = by_case[first], by_case[second]
        if not (pairing := Pairing(before, after)).base_case:
            if first != baseline:
                continue
            raise UsageError(
                f"the runs share no case: {before.name} has {few(before.cases)}, and {after.name} has "
                f"{few(after.cases)}; give the same task the same id or case in both"
            )
        pair = compare_pair(pairing, options, optional, variants=len(others))
        if first == baseline:
            differences[second] = pair
        if not any(map(_stands_out, pair.tested)):
            tied_with[first].append(second)
            tied_with[second].append(first)
        if (winner := _winner(pair, price)) > 0:
            beaten_by[first].append(second)
        elif winner < 0:
            beaten_by[second].append(first)
    return {
        name: ComparedRun(
            name=name,
            stats=run,
            use=use[name],
            differences=differences.get(name),
            beaten_by=tuple(beaten_by[name]),
            tied_with=tuple(tied_with[name]),
        )
        for name, run in runs.items()
    }


def cost_measure(use: Mapping[str, Mapping[str, resources.ResourceUse]]) -> str | None:
    """Dollars if every run reports them, or else tokens, or else nothing."""
    return next(
        (name for name in ("cost", "tokens") if all(each[name].measured for each in use.values())), None
    )


def _stands_out(row: Difference) -> bool:
    interval = row.change.interval
    return bool(row.certain) or (interval is not None and not interval[0] <= 0 <= interval[1])


def _winner(pair: RunDifferences, price: str | None) -> int:
    """1 if the later run beats the earlier, -1 if it is beaten, and else 0. Unknowns count against each."""
    # Where the pass rates are equal, the metrics' means still tell the runs apart.
    decisive = pair.overall.gated and (pair.overall.change.low or pair.overall.change.high)
    gains = [(row.change.low, row.change.high) for row in ([pair.overall] if decisive else pair.tested)]
    rise = 0.0 if price is None else pair.resources[price].rise
    if not gains or rise is None:
        return 0
    lows, highs = zip(*gains, (-rise, -rise), strict=True)
    return 1 if min(lows) >= 0 < max(lows) else -1 if max(highs) <= 0 > min(highs) else 0
