"""Test whether an agent got worse between two runs of the same cases."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from evalnest.analysis.difference import CaseChange, Difference, Pairs, difference
from evalnest.analysis.gate import Finding, GateResult, check_share, find_key
from evalnest.analysis.pairing import RunByCase, case_warnings, first_names, has_values, metric_warnings, pair
from evalnest.formatting import MAX_LISTED_CASES, line, listed
from evalnest.model import UsageError, Verdict
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats


@frozen(kw_only=True, repr=False)
class RunDifferences:
    """How each measure changed between two runs, and the verdict on those changes."""

    base: RunStats
    new: RunStats
    margin: float
    alpha: float
    confidence: float
    """The confidence level of each two-sided interval, after allowing for the number of tests."""
    cases: int
    """How many cases both runs have."""
    overall: Difference
    """The change in the items' pass rate."""
    metrics: dict[str, Difference]
    gaps: tuple[str, ...]
    """Missing cases or metrics. Any of them keeps the comparison from passing."""
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Comparison of {self.cases} cases: {self.verdict}>"

    @property
    def broke(self) -> tuple[CaseChange, ...]:
        return self.overall.broke

    @property
    def fixed(self) -> tuple[CaseChange, ...]:
        return self.overall.fixed

    @property
    def verdict(self) -> Verdict:
        return self.check().verdict

    def check(self) -> GateResult:
        rows = [row for row in (self.overall, *self.metrics.values()) if row.gated]
        findings = [Finding(row.verdict, f"{row.name}: {row.reason}") for row in rows]
        return GateResult((*findings, *[Finding(Verdict.INCONCLUSIVE, gap) for gap in self.gaps]))

    def assert_passed(self) -> None:
        """Raise `AssertionError`, with the reasons, unless the verdict is pass."""
        __tracebackhide__ = True
        result = self.check()
        if result.verdict is not Verdict.PASS:
            notes = [f"warning: {warning}" for warning in self.warnings]
            if self.broke:
                notes.insert(0, f"broke: {first_names([change.case for change in self.broke])}")
            raise AssertionError("\n  ".join([result.explain("comparison"), *map(line, notes)]))

    def summary(self) -> dict[str, Any]:
        """The verdict and the numbers, as plain JSON data."""
        return {
            "verdict": self.verdict.value,
            "cases": self.cases,
            "margin": self.margin,
            "alpha": self.alpha,
            "confidence": self.confidence,
            "pass_rate": _summarize(self.overall),
            "metrics": {key: _summarize(row) for key, row in self.metrics.items()},
            "broke": [change.case for change in self.broke[:MAX_LISTED_CASES]],
            "fixed": [change.case for change in self.fixed[:MAX_LISTED_CASES]],
            "gaps": list(self.gaps),
            "warnings": list(self.warnings),
        }


def compare_runs(
    base: RunStats, new: RunStats, *, margin: float, alpha: float, metrics: Iterable[str] | None
) -> RunDifferences:
    """Test whether `new` is worse than `base`. `evalnest.compare` describes the options."""
    check_share("margin", margin)
    if others := [run for run in (base, new) if not isinstance(run, RunStats)]:
        raise UsageError(f"compare takes two reports, not {others[0]!r:.80}; load_report reads a stored one")
    if not isinstance(alpha, float) or not 0 < alpha < 0.5:
        raise UsageError(
            f"alpha={alpha!r} is the accepted rate of false alarms; give one above 0 and below 0.5"
        )
    optional = [name for name in new.sources if metrics is None and not new.requires(name)]
    before, after = RunByCase(base, "the baseline", optional), RunByCase(new, "the new run", optional)
    shared = before.cases.keys() & after.cases.keys()
    if not shared:
        raise UsageError(
            f"the runs share no case: the baseline has {first_names(before.cases)}, and the new run has "
            f"{first_names(after.cases)}; give the same task the same id or case in both"
        )

    old_keys, new_keys = before.keys(after), after.keys(before)
    keys = [key for key in new_keys if key in old_keys]
    pairs = {key: pair(before, after, key) for key in keys}
    dropped = [key for key in old_keys if key not in new_keys]
    added = [key for key in new_keys if key not in old_keys]
    if metrics is None:
        # A metric that had no score in the baseline cannot have got worse.
        wanted = [
            key for key in old_keys if (sums := before.accumulator(key)).cases and not sums.never_applied
        ]
        wanted = [key for key in wanted if source_of(key) not in optional or has_values(pairs.get(key, {}))]
    else:
        names = [metrics] if isinstance(metrics, str) else metrics
        wanted = [find_key(name, dict.fromkeys([*old_keys, *added])) for name in names]
    tested = [key for key in keys if key in wanted]
    # Items' verdicts are comparable only where the same metrics decided them.
    test_overall = metrics is None and not dropped and not added
    tail = alpha / max(1, len(tested) + test_overall)

    gaps = [run.gap for run in (before, after) if run.gap]
    if lost := [
        key for key in wanted if key not in keys and (metrics is not None or base.requires(source_of(key)))
    ]:
        gaps.append(
            f"{first_names(lost)} ran in only one run; name the metrics to compare, or run the same in both"
        )
    if not tested and not test_overall:
        gaps.append("the runs share no metric")
    warnings = [
        *case_warnings(before, after, shared),
        *metric_warnings(before, after, pairs, dropped + added),
    ]

    def row(name: str, paired: Pairs, gated: bool, optional: bool = False) -> Difference:
        return difference(name, paired, margin=margin, tail=tail, gated=gated, optional=optional)

    return RunDifferences(
        base=base,
        new=new,
        margin=margin,
        alpha=alpha,
        confidence=1 - 2 * tail,
        cases=len(shared),
        overall=row("pass rate", pair(before, after, None), test_overall),
        metrics={key: row(key, pairs[key], key in tested, source_of(key) in optional) for key in keys},
        gaps=tuple(gaps),
        warnings=tuple(warnings),
    )


def _summarize(row: Difference) -> dict[str, Any]:
    return {
        "verdict": row.verdict.value,
        "gated": row.gated,
        "cases": row.cases,
        "base": row.base,
        "new": row.new,
        "difference": row.change.value,
        "interval": listed(row.change.interval),
        "bounds": [row.change.low, row.change.high],
        "broke": len(row.broke),
        "fixed": len(row.fixed),
        "reason": row.reason,
    }
