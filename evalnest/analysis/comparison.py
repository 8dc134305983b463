"""Test whether an agent got worse between two runs of the same cases."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from attrs import field, fields_dict, frozen

from evalnest.analysis import changed_cases, resources
from evalnest.analysis.changed_cases import ChangedCase, Move
from evalnest.analysis.difference import LARGE_DROP, CaseChange, Difference, Pairs, difference
from evalnest.analysis.gate import Finding, GateResult, check_share, find_keys
from evalnest.analysis.pairing import Pairing
from evalnest.analysis.resources import ResourceChange
from evalnest.formatting import count, early_stop, few
from evalnest.model import UsageError, Verdict
from evalnest.model.score import decide
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats


def _names(given: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if given is None else (given,) if isinstance(given, str) else tuple(given)


@frozen(kw_only=True)
class ComparisonOptions:
    """`evalnest.compare` describes them. Raises `UsageError` for a bad one."""

    margin: float = 0.0
    alpha: float = 0.05
    metrics: tuple[str, ...] | None = field(default=None, converter=_names)
    max_broke: int | None = None
    max_cost_rise: float | None = None
    max_token_rise: float | None = None
    max_latency_rise: float | None = None

    @classmethod
    def from_mapping(cls, given: Mapping[str, Any] | None) -> Self:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"compare_options={given!r:.60} is not a dict; write {{'margin': 0.02}}")
        if unknown := [name for name in given or () if name not in fields_dict(cls)]:
            raise UsageError(f"compare has no option {unknown[0]!r}; it has {', '.join(fields_dict(cls))}")
        return cls(**given or {})

    @property
    def max_rise(self) -> dict[str, float]:
        rises = {"cost": self.max_cost_rise, "tokens": self.max_token_rise, "latency": self.max_latency_rise}
        return {name: limit for name, limit in rises.items() if limit is not None}

    def __attrs_post_init__(self) -> None:
        check_share("margin", self.margin)
        if not isinstance(self.alpha, float) or not 0 < self.alpha < 0.5:
            raise UsageError(
                f"alpha={self.alpha!r} is the accepted rate of false alarms; give one above 0 and below 0.5"
            )
        if self.max_broke is not None and (type(self.max_broke) is not int or self.max_broke < 0):
            raise UsageError(f"max_broke={self.max_broke!r} is not a number of cases; give 0 or more")
        limit: Any
        for name, limit in self.max_rise.items():
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not -1 <= limit < math.inf:
                option = f"max_{name.removesuffix('s')}_rise"
                raise UsageError(f"{option}={limit!r} is not a share of the baseline's; 20% is written 0.2")


@frozen(kw_only=True, repr=False, eq=False)
class RunDifferences:
    """How each measure changed from the baseline to one run, and the verdict on those changes."""

    base: RunStats
    new: RunStats
    margin: float
    alpha: float
    confidence: float
    """The confidence level of each two-sided interval, after allowing for the number of tests."""
    base_case: Mapping[str, str]
    """For each case that both runs have, its name in the baseline."""
    overall: Difference
    """The change in the items' pass rate."""
    metrics: dict[str, Difference]
    resources: dict[str, ResourceChange]
    """By `cost`, `tokens`, `latency_p50` and `latency_p95`."""
    limits: tuple[Finding, ...]
    """On the limits of broken cases, cost, tokens and latency."""
    gaps: tuple[str, ...]
    """Missing cases or metrics. Any of them keeps the comparison from passing."""
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Differences on {self.cases} cases: {self.verdict}>"

    @property
    def cases(self) -> int:
        """How many cases both runs have."""
        return len(self.base_case)

    @property
    def broke(self) -> tuple[CaseChange, ...]:
        """The cases that pass less often than they did, the largest fall first."""
        return self.overall.broke

    @property
    def fixed(self) -> tuple[CaseChange, ...]:
        return self.overall.fixed

    @cached_property
    def moves(self) -> tuple[list[Move], list[Move]]:
        """The cases that got worse and that got better, in their verdicts or in any metric."""
        return changed_cases.moves(self.overall, self.metrics)

    @cached_property
    def worse(self) -> tuple[ChangedCase, ...]:
        """Each case that got worse, with its query and both answers. It reads both runs again."""
        return changed_cases.describe(self.moves[0], self.base, self.new, self.base_case)

    @cached_property
    def better(self) -> tuple[ChangedCase, ...]:
        return changed_cases.describe(self.moves[1], self.base, self.new, self.base_case)

    def examples(self, most: int) -> tuple[tuple[ChangedCase, ...], tuple[ChangedCase, ...]]:
        """The first of `worse` and of `better`, in one reading of the runs."""
        worse, better = (moved[:most] for moved in self.moves)
        both = changed_cases.describe([*worse, *better], self.base, self.new, self.base_case)
        return both[: len(worse)], both[len(worse) :]

    @property
    def tested(self) -> list[Difference]:
        return [row for row in (self.overall, *self.metrics.values()) if row.gated]

    @property
    def findings(self) -> tuple[Finding, ...]:
        tests = [Finding(row.verdict, f"{row.name}: {row.reason}") for row in self.tested]
        return (*tests, *self.limits, *[Finding(Verdict.INCONCLUSIVE, gap) for gap in self.gaps])

    @property
    def verdict(self) -> Verdict:
        return GateResult(self.findings).verdict


def compare_pair(
    pairing: Pairing, options: ComparisonOptions, optional: Collection[str], *, variants: int
) -> RunDifferences:
    """Test whether the later run is worse. `variants` runs share the allowed false alarms."""
    before, after, metrics = pairing.before, pairing.after, options.metrics
    old_keys, new_keys = before.keys(after), after.keys(before)
    keys = [key for key in new_keys if key in old_keys]
    pairs = {key: pairing.pairs(key) for key in keys}
    dropped = [key for key in old_keys if key not in new_keys]
    added = [key for key in new_keys if key not in old_keys]
    if metrics is None:
        # A metric that had no score in the baseline cannot have got worse.
        wanted = [
            key for key in old_keys if (sums := before.accumulator(key)).cases and not sums.never_applied
        ]
        wanted = [key for key in wanted if source_of(key) not in optional or _has_values(pairs.get(key, {}))]
    else:
        wanted = [key for name in metrics for key in find_keys(name, [*old_keys, *added])]
    tested = [key for key in keys if key in wanted]
    # Items' verdicts are comparable only where the same metrics decided them.
    unshared = [key for key in dropped if before.accumulator(key).cases.keys() - pairing.only_before]
    unshared += [key for key in added if after.accumulator(key).cases.keys() - pairing.only_after]
    test_overall = metrics is None and not unshared
    tail = options.alpha / max(1, len(tested) + test_overall) / variants

    gaps = [run.gap for run in (before, after) if run.gap]
    needed = [key for key in wanted if metrics is not None or before.stats.requires(source_of(key))]
    if lost := [key for key in needed if key not in keys and (metrics or key in unshared)]:
        gaps.append(f"{few(lost)} ran in only one run; name the metrics to compare, or run the same in both")
    if not tested and not test_overall:
        gaps.append("the runs share no metric")

    def row(key: str | None, paired: Pairs, gated: bool, optional: bool = False) -> Difference:
        return difference(key, paired, margin=options.margin, tail=tail, gated=gated, optional=optional)

    verdicts, used = pairing.pairs(None), resources.changes(pairing)
    overall = row(None, verdicts, test_overall)
    gaps += _lack_of_evidence(pairing, overall, options.margin)
    limits = list(resources.findings(used, options.max_rise))
    if options.max_broke is not None:
        limits.insert(0, _broke_finding(overall, verdicts, _left_by_stops(pairing), options.max_broke))
    return RunDifferences(
        base=before.stats,
        new=after.stats,
        margin=options.margin,
        alpha=options.alpha,
        confidence=1 - 2 * tail,
        base_case=pairing.base_case,
        overall=overall,
        metrics={key: row(key, pairs[key], key in tested, source_of(key) in optional) for key in keys},
        resources=used,
        limits=tuple(limits),
        gaps=tuple(gaps),
        warnings=(*_case_warnings(pairing), *_metric_warnings(pairing, keys, unshared)),
    )


def _lack_of_evidence(pairing: Pairing, overall: Difference, margin: float) -> Iterator[str]:
    """Why showing no regression would say nothing."""
    before, after = pairing.before, pairing.after
    unpaired = min(len(pairing.only_before), len(pairing.only_after))
    if not any(map(after.finished, after.cases)):
        yield f"every case of {after.name} ended in an error of the agent"
    if before.stats.info.stopped_early or after.stats.info.stopped_early:
        interval = overall.change.interval
        if interval is None or interval[0] <= -margin - LARGE_DROP:
            shared = count(len(pairing.base_case), "shared case")
            yield f"an early stop left {shared}, too few to rule out a large fall; resume that run"
    elif not (before.gap or after.gap) and len(pairing.base_case) < unpaired:
        shared = count(len(pairing.base_case), "case")
        yield f"the runs share only {shared}, so most of each is not compared; give a case one id in both"


def _left_by_stops(pairing: Pairing) -> int:
    """How many cases may have broken unseen, because an early stop kept them out of a run."""
    before, after, left = pairing.before, pairing.after, 0
    if stopped := before.stats.info.stopped_early:
        left += sum(after.cases[case].passed < after.cases[case].runs for case in pairing.only_after)
    if stop := after.stats.info.stopped_early:
        left += sum(before.cases[case].failed < before.cases[case].runs for case in pairing.only_before)
        left += max(stop.remaining - len(pairing.only_before), 0) if stopped else 0
    return left


def _broke_finding(overall: Difference, pairs: Pairs, unseen: int, most: int) -> Finding:
    surely = sum((new.passed + new.unknown) * old.runs < old.passed * new.runs for old, new in pairs.values())
    maybe = sum(new.passed * old.runs < (old.passed + old.unknown) * new.runs for old, new in pairs.values())
    maybe += unseen
    text = f"{count(surely, 'case')} broke" + (
        f" and {maybe - surely:,} more may have" if maybe > surely else ""
    )
    names = f": {few([change.case for change in overall.broke])}" if overall.broke else ""
    verdict = decide(passes_at_worst=maybe <= most, passes_at_best=surely <= most)
    return Finding(verdict, f"{text}, at most {most:,} may{names}")


def _has_values(pairs: Pairs) -> bool:
    return any(base.weight and new.weight for base, new in pairs.values())


def _case_warnings(pairing: Pairing) -> Iterator[str]:
    before, after = pairing.before, pairing.after
    for run, alone, other in ((before, pairing.only_before, after), (after, pairing.only_after, before)):
        if (stop := other.stats.info.stopped_early) is not None:
            yield f"{other.name} {early_stop(stop)}; the cases that ran are compared"
        elif alone:
            yield f"cases that only {run.name} has: {few(alone)}"
    if changed := [
        case for case, base in pairing.base_case.items() if before.tasks[base] != after.tasks[case]
    ]:
        yield f"cases whose query or expected output differs: {few(sorted(changed))}"


def _metric_warnings(pairing: Pairing, keys: Iterable[str], unshared: list[str]) -> Iterator[str]:
    before, after = pairing.before, pairing.after
    if unshared:
        yield f"metrics that only one run has, so that the pass rate is not tested: {few(unshared)}"
    for key in keys:
        old, new = before.accumulator(key).cases, after.accumulator(key).cases
        if gone := [case for case, base in pairing.base_case.items() if base in old and case not in new]:
            yield f"{key} no longer applies to, or was not sampled on: {few(gone)}"
        differences = list(_judging_differences(before.stats, after.stats, key))
        yield from differences
        fingerprints = {_fingerprint(run.stats, key) for run in (before, after)} - {None}
        if len(fingerprints) > 1 and not differences:
            yield f"{key} has other settings or code than in the baseline"


def _judging_differences(base: RunStats, new: RunStats, key: str) -> Iterator[str]:
    old, now = base.tally.judges.get(key, ()), new.tally.judges.get(key, ())
    both = {judging.leaf for judging in old} & {judging.leaf for judging in now}
    for what, attribute in (("judge", "model"), ("rubric version", "rubric_version")):
        was, became = (
            {(judging.leaf, getattr(judging, attribute)) for judging in side if judging.leaf in both}
            for side in (old, now)
        )
        if was != became:
            first, second = (
                sorted({str(value) for _, value in side})
                for side in (was - became or was, became - was or became)
            )
            yield f"{key} has another {what}: {few(first)} in the baseline, {few(second)} now"


def _fingerprint(stats: RunStats, key: str) -> str | None:
    source = stats.sources.get(source_of(key))
    return None if source is None else source.metrics.get(key)
