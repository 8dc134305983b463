"""Choose the items that a report shows in detail, in one pass that stops as soon as it has them."""

from collections.abc import Callable, Mapping

from evalnest.formatting import count, counts
from evalnest.model import ItemResult, Verdict
from evalnest.stats.run import RunStats

ORDER = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)


def totals(run: RunStats) -> dict[Verdict, int]:
    return dict(zip(ORDER, (run.overall.failed, run.overall.unknown, run.overall.passed), strict=True))


def select(
    run: RunStats,
    most: int,
    *,
    passes: bool = False,
    observe: Callable[[ItemResult], bool] | None = None,
) -> dict[Verdict, list[ItemResult]]:
    """The first items of each verdict, `most` in all. `observe` sees each item until it returns false."""
    failed, unknown, passed = totals(run).values()
    # Failures come first, but never crowd out the other kinds altogether.
    passed = min(passed, most) if passes else 0
    failed = min(failed, most - min(unknown, most // 4) - min(passed, most // 20))
    unknown = min(unknown, most - failed - min(passed, most // 20))
    room = dict(zip(ORDER, (failed, unknown, min(passed, most - failed - unknown)), strict=True))
    kept: dict[Verdict, list[ItemResult]] = {verdict: [] for verdict in ORDER}
    wanted = sum(room.values())
    for result in run.items if wanted else ():
        if observe is not None and not observe(result):
            observe = None
        if len(kept[result.verdict]) < room[result.verdict]:
            kept[result.verdict].append(result)
            wanted -= 1
        if not wanted and observe is None:
            break
    return kept


def left_out(run: RunStats, shown: Mapping[Verdict, int]) -> str:
    """A sentence on the items that have no details, or nothing."""
    failed, unknown, passed = (total - shown.get(verdict, 0) for verdict, total in totals(run).items())
    if not (missing := failed + unknown + passed):
        return ""
    return (
        f"The details of {count(missing, 'item')} are left out "
        f"({counts(failed=failed, inconclusive=unknown, passed=passed)}). The figures count every item."
    )
