"""The comparison of two reports."""

from collections.abc import Iterable
from os import PathLike

from attrs import asdict, frozen

from evalnest.analysis.comparison import RunDifferences, compare_runs
from evalnest.reports.render import write
from evalnest.reports.report import Report


@frozen(kw_only=True, repr=False)
class Comparison(RunDifferences):
    """How each measure changed between two reports, and the verdict on those changes."""

    base: Report
    new: Report

    def write(self, path: str | PathLike[str]) -> None:
        """Save the comparison, in the format that the suffix of `path` names."""
        write(self, self.check(), path)


def compare(
    base: Report,
    new: Report,
    *,
    margin: float = 0.0,
    alpha: float = 0.05,
    metrics: Iterable[str] | None = None,
) -> Comparison:
    """Pair two runs by case, or by item id, and fail if `new` is worse by more than `margin`.

    The pass rate and every metric's mean are tested, or only `metrics`. `alpha` is the most that chance
    alone may fail the whole comparison. Raises `UsageError` if the runs share no case, or if one holds
    only some of its results.
    """
    differences = compare_runs(base, new, margin=margin, alpha=alpha, metrics=metrics)
    return Comparison(**asdict(differences, recurse=False))
