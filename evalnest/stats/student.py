"""Student's t distribution, which the standard library lacks."""

import functools
import math
from statistics import NormalDist

_NEARLY_NORMAL = 1000


@functools.lru_cache(maxsize=256)
def critical_value(tail: float, freedom: int) -> float:
    """The t that is exceeded with probability `tail`, which is below a half."""
    if freedom > _NEARLY_NORMAL:  # Fisher's expansion, Abramowitz and Stegun 26.7.5
        z = -NormalDist().inv_cdf(tail)
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), by the finite series of Abramowitz and Stegun 26.7.3 and 4."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, series = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * series) * 2 / math.pi if odd else math.sin(angle) * series
