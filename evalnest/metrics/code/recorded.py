"""A score that the record already holds, such as a benchmark's reward or a person's rating."""

import math
from typing import Any

from evalnest.metrics.code.scoring import ScoreFactory, show, texts
from evalnest.model import Item, Score, UsageError
from evalnest.model.metric import Check
from evalnest.model.paths import look_up, steps_of

_FLAGS = {"true": True, "yes": True, "pass": True, "false": False, "no": False, "fail": False}
_MOST_REMEMBERED = 256


def field(
    path: str,
    *,
    scale: tuple[float, float] = (0, 1),
    higher_is_better: bool = True,
    threshold: float = 0.7,
    name: str | None = None,
) -> Check:
    """The value at a dotted `path` in the item's metadata, as a metric named after the path's last part.

    `scale` is its (lowest, highest) value. It is mapped to 0..1, where `threshold` applies. True and false
    are the two ends. A value outside the scale is an error, never a pass or a fail.
    """
    lowest, highest = scale
    if not -math.inf < lowest < highest < math.inf:
        raise UsageError(
            f"scale={scale!r} must be (lowest, highest); to reverse it, set higher_is_better=False"
        )
    label = name or texts(steps_of(path), f"each part of the path {path!r}")[-1]
    mark = ScoreFactory(label, threshold)
    absent = mark.not_measured(f"the record has no value at {path}")
    # Most recorded scores take a few values. The type is in the key, since True == 1.
    seen: dict[tuple[type, Any], Score] = {}

    def convert(given: Any) -> Score:
        value = _number(given, lowest, highest)
        if value is None:
            return mark.unusable(f"{path} is {show(given)}, which is neither a number nor true or false")
        if not lowest <= value <= highest:
            return mark.unusable(f"{path} is {show(given)}, outside its scale of {lowest:g} to {highest:g}")
        position = (value - lowest) / (highest - lowest)
        return mark.score(position if higher_is_better else 1 - position, f"{path} is {str(given).strip()}")

    def run(item: Item) -> Score:
        given = look_up(item.metadata, path)
        if given is None or (isinstance(given, str) and not given.strip()):
            return absent
        if not isinstance(given, str | int | float):
            return convert(given)
        score = seen.get(key := (type(given), given))
        if score is None:
            score = convert(given)
            if len(seen) < _MOST_REMEMBERED:
                seen[key] = score
        return score

    return Check(label, run, (path, scale, higher_is_better, threshold), reads=frozenset({"metadata"}))


def _number(given: Any, lowest: float, highest: float) -> float | None:
    if isinstance(given, str):
        given = _FLAGS.get(given.strip().lower(), given)
    if isinstance(given, bool):
        return highest if given else lowest
    try:
        return float(given)
    except (TypeError, ValueError, OverflowError):
        return None
