"""The rate that people would give a whole run, from its scores and their labels for a random part of it.

This is PPI++ (Angelopoulos, Duchi and Zrnic, 2023), with Wilson's interval at the effective sample size.
"""

from collections.abc import Sequence
from statistics import fmean

from attrs import frozen

from evalnest.stats.intervals import Interval, wilson

PRIOR_ERRORS = 1.0
"""Disagreements added to those seen. A few labels that all agree with a judge do not prove it perfect."""


@frozen(kw_only=True)
class CorrectedRate:
    """The share of a run that people would label positive."""

    value: float
    interval: Interval
    labels: int
    """How many random labels it rests on."""
    items: int
    """The size of the run that it describes."""
    effective_labels: float
    """How many labels would give this precision without the scores."""


def corrected_rate(
    labelled: Sequence[tuple[float | None, bool]], unlabelled: Sequence[float | None]
) -> CorrectedRate:
    """`labelled` holds the score and label of each item of a simple random sample, and is not empty.

    `unlabelled` holds the other items' scores. Scores may have any scale, and are higher when better. Poor or
    missing ones (None) cost precision, and add no bias.
    """
    scores = [*[score for score, _ in labelled], *unlabelled]
    count, size = len(labelled), len(scores)
    centre = fmean([score for score in scores if score is not None] or [0])
    offsets = [0.0 if score is None else score - centre for score in scores]
    labels = [float(label) for _, label in labelled]
    rate, shift = fmean(labels), fmean(offsets[:count])
    sample = [offset - shift for offset in offsets[:count]]

    # The labels' slope on the scores. A sample that spans less than the run is not extrapolated from.
    spread = max(sum([each * each for each in sample]), count * fmean([each * each for each in offsets]))
    covariance = sum([each * (label - rate) for each, label in zip(sample, labels, strict=True)])
    slope = covariance / spread if covariance > 0 and spread and count > 2 else 0.0
    value = min(1.0, max(0.0, rate - slope * shift))

    effective = float(count)
    if slope and 0 < rate < 1:
        errors = sum([(label - rate - slope * each) ** 2 for each, label in zip(sample, labels, strict=True)])
        total = count * rate * (1 - rate)
        unexplained = min(1.0, (errors + PRIOR_ERRORS) / (count - 2) / (total / (count - 1)))
        effective = 1 / (unexplained / count + (1 - unexplained) / size)
    return CorrectedRate(
        value=round(value, 10),
        interval=wilson(value, effective),
        labels=count,
        items=size,
        effective_labels=effective,
    )
