"""Format numbers and users' text, the same way in every report, message and summary."""

import json
import math
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from evalnest.model import Score, Usage
from evalnest.model.results import EarlyStop

LINE = 300
MAX_LISTED_CASES = 100
# Control characters, what XML and UTF-8 cannot hold, and the marks that reorder the text around them.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escaped(characters: str) -> str:
    return characters.encode("unicode_escape").decode()


def visible(text: str) -> str:
    """The text with control and other hidden characters written as escapes."""
    return text if text.isprintable() else _HIDDEN.sub(lambda found: escaped(found[0]), text)


def line(text: object, limit: int = LINE) -> str:
    """The text on one line, cut to `limit` characters with an ellipsis."""
    whole = str(text)
    return visible(" ".join(whole[:limit].split())) + ("…" if len(whole) > limit else "")


def passage(given: object, limit: int) -> str:
    """The text with its line breaks. A long one loses its middle, since errors tend to be at the end."""
    text = str(given)
    if len(text) > limit + 100:
        tail = limit // 4
        text = f"{text[: limit - tail]}\n[… {len(text) - limit:,} characters left out …]\n{text[-tail:]}"
    return visible(text)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError):  # keys that JSON cannot hold, or a cycle
        return repr(value)


def web_link(url: str | None) -> str | None:
    """The URL, if it is one that a report may link to."""
    if not url or not url.isprintable() or not re.match(r"https?://\S+$", url, re.IGNORECASE):
        return None
    try:
        return url if urlsplit(url).hostname and len(url) <= 2000 else None
    except ValueError:
        return None


@lru_cache(32)  # A run's scores take few values.
def number(value: float, *marks: float | None, digits: int = 2) -> str:
    """Format `value` with enough digits that it does not round to 0, 1 or any of `marks`."""
    near = [mark for mark in (0.0, 1.0, *marks) if mark is not None and mark != value]
    while digits < 6 and any(round(value, digits) == round(mark, digits) for mark in near):
        digits += 1
    return f"{value:.{digits}f}"


def shortfall(score: Score) -> str:
    """Stands in for the reason of a failed score that gives none."""
    needs = "" if score.threshold is None else f", needs {score.threshold:g}"
    return "failed" if score.value is None else f"scored {number(score.value, score.threshold)}{needs}"


def percent(share: float) -> str:
    digits = 1
    while digits < 6 and 0 < share < 1 and round(100 * share, digits) in (0, 100):
        digits += 1
    return f"{100 * share:.{digits}f}".removesuffix(".0") + "%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" + ("" if amount == 1 else "s")


def counts(**amounts: int) -> str:
    """The amounts that are not zero, as in "3 failed, 1 not applicable"."""
    return ", ".join(f"{amount:,} {kind.replace('_', ' ')}" for kind, amount in amounts.items() if amount)


def few(names: Collection[str]) -> str:
    first = ", ".join(islice(names, 5)) or "none"
    return first if len(names) <= 5 else f"{first} and {len(names) - 5} more"


def early_stop(stop: EarlyStop) -> str:
    sure = "certain" if stop.confidence == 1 else f"known with {percent(stop.confidence)} confidence"
    return f"stopped early with {count(stop.remaining, 'case')} left, its verdict being {sure}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 120 or not math.isfinite(seconds):
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"


def money(dollars: float) -> str:
    """With two significant digits at least, however small the amount."""
    if not 0 < dollars < 0.1:
        return f"${dollars:,.2f}"
    return f"${dollars:.{max(4, 1 - math.floor(math.log10(dollars)))}f}"


def spending(usage: Usage | None) -> list[str]:
    """The tokens and the cost, where they are known."""
    if usage is None:
        return []
    tokens = [] if usage.tokens is None else [count(usage.tokens, "token")]
    return tokens if usage.cost is None else [*tokens, money(usage.cost)]


def score_summary(score: Score) -> dict[str, Any]:
    parts = {child.name: child.value for child in score.children}
    return {
        "verdict": score.verdict.value,
        "value": score.value,
        "bounds": [score.low, score.high],
        "parts": parts,
    }
