"""The unit beside a number, by its sign or its English name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from evalnest.metrics.code.mentions import Place
from evalnest.metrics.code.tokenization import WordedText

Units = frozenset[tuple[str, Fraction]]
"""What a unit's name may mean, as what it measures and its size. Pounds are both money and weight."""

Amount = tuple[str, Fraction]
"""What a number measures, and how much of it."""

_TABLE = {
    "": {"1/100": "% percent pct prozent", "1/1000": "‰"},
    "$": {"1": "dollar usd", "1/100": "cent"},
    "€": {"1": "euro eur"},
    "£": {"1": "pound gbp", "1/100": "pence"},
    "¥": {"1": "yen jpy yuan 元 円"},
    "₹": {"1": "rupee inr"},
    "time": {
        "1/1000": "ms millisecond",
        "1": "sec second",
        "60": "min minute",
        "3600": "h hr hour",
        "86400": "day",
        "604800": "week",
    },
    "months": {"1": "month", "12": "year yr"},
    "length": {
        "1/1000": "mm millimeter millimetre",
        "1/100": "cm centimeter centimetre",
        "1": "m meter metre",
        "1000": "km kilometer kilometre",
        "0.0254": "inch inches",
        "0.3048": "ft foot feet",
        "1609.344": "mi mile",
    },
    "weight": {
        "1/1000": "mg milligram",
        "1": "g gram",
        "1000": "kg kilogram kilo",
        "28.349523125": "oz ounce",
        "453.59237": "lb pound",
    },
    "volume": {"1/1000": "ml milliliter millilitre", "1": "l liter litre"},
    "celsius": {"1": "°c celsius"},
    "fahrenheit": {"1": "°f fahrenheit"},
}


def _by_name() -> dict[str, Units]:
    named = defaultdict[str, Units](frozenset)
    for measure, sizes in _TABLE.items():
        for size, names in sizes.items():
            for name in names.split():
                for form in (name, name + "s") if len(name) > 1 else (name,):
                    named[form] |= {(measure, Fraction(size))}
    return dict(named)


NAMED = _by_name()
NO_UNIT: Units = frozenset()
PERCENT = NAMED["%"]
_NEXT = re.compile(r"[ -]?(?:degrees? )?(per ?cent\b|° ?[cf]\b|[a-z]+\b|[^\s\da-z])").match
_JOINS_PARTS = re.compile(r"[ -]?[a-z]+\.?(?:,| and)? ").fullmatch
_VALUE = re.compile(r"-?[1-9]\d{0,30}(?:/[1-9]\d{0,30})?").fullmatch
_ASKED = re.compile(r"\b(?:how many|in) ([a-z]+)").findall
_ASKS_PERCENT = re.compile(
    r"(?<!\d)(?<!\d )(?:%|per ?cent|prozent|pourcent|porcent|процент|百分|パーセント|퍼센트|เปอร์เซ็นต์)"
).search


def unit_at(text: str, start: int, end: int) -> Units:
    """The unit of the number at this place of a folded text."""
    after = found[1].replace(" ", "") if (found := _NEXT(text, end)) else ""
    for sign in text[max(0, start - 2) : start + 2] + after[:1]:  # The number -$5 holds its own.
        if sign == "$" or (not sign.isascii() and unicodedata.category(sign) == "Sc"):
            return frozenset({(sign, Fraction(1))})
    return NAMED.get(after, NO_UNIT)


def may_be_in(unit: Units, text: str, place: Place) -> bool:
    """Whether the number at this place has this unit, or none that is known."""
    return not unit.isdisjoint(unit_at(text, *place) or unit)


def asked_units(query: str) -> Units:
    """Those in which a folded question wants its answer."""
    asked = NO_UNIT.union(*[NAMED.get(name, NO_UNIT) for name in _ASKED(query)])
    return asked | PERCENT if _ASKS_PERCENT(query) else asked


def is_ratio(unit: Units) -> bool:
    return any(not measure for measure, _ in unit)


def is_money(unit: Units) -> bool:
    return all(len(measure) == 1 for measure, _ in unit)


def amounts(said: WordedText) -> set[Amount]:
    """Each number by what it measures, so that 1 hour is 60 minutes and 5% is 0.05."""
    found = {total for *_, total in sums(said)}
    for value, place in _values(said):
        unit = unit_at(said.folded, *place) or {("", Fraction(1))}
        found |= {(measure, Fraction(value) * size) for measure, size in unit}
    return found


def sums(said: WordedText) -> Iterator[tuple[Place, Place, Amount]]:
    """The two numbers and the total of each amount such as 2 hours 30 minutes."""
    text = said.folded
    for (major, left), (minor, right) in pairwise(_values(said)):
        if _JOINS_PARTS(text, left[1], right[0]):
            smaller = dict(unit_at(text, *right))
            for measure, size in unit_at(text, *left):
                if smaller.get(measure, size) < size:
                    yield left, right, (measure, Fraction(major) * size + Fraction(minor) * smaller[measure])


def _values(said: WordedText) -> Iterator[tuple[str, Place]]:
    return ((word, place) for word, place in zip(said.words, said.spans, strict=True) if _VALUE(word))
