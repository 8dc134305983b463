"""The exact values in a text: ids, amounts, numbers, dates and times, which code checks best."""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|(?:Sep|Sept|September)|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?)\b"
)
_VALUE = re.compile(
    rf"""
      (?<!\d)(?P<year>\d{{4}})-(?P<iso>\d\d-\d\d)(?:T|\b)
    | \b(?P<month>{_MONTH})\.?\ (?P<day>\d\d?)(?:st|nd|rd|th)?\b
    | \b(?P<day_first>\d\d?)(?:st|nd|rd|th)?\ (?:of\ )?(?P<month_last>{_MONTH})
    | (?<![\d.])(?P<hour>\d\d?)(?=:\d\d|\ ?[ap]\.?m\b)(?::(?P<minute>\d\d))?(?::\d\d(?:\.\d+)?)?
        (?:\ ?(?P<half>[ap])\.?m\b)?
    | (?P<sign>[$€£¥₹]\ ?|\b(?:USD|EUR|GBP)\ )?(?<!\w)
        (?P<number>(?:\d{{1,3}}(?:,\d{{3}})+|\d+)(?:\.\d+)?)(?!\d)
        (?:(?P<unit>\ ?[€£]|\ (?:USD|EUR|GBP|dollars|euros)\b)
        |(?-i:[a-z]{{0,3}}|[CFKM]|[KMGT]B)\b(?!-[a-z]*\d+[a-z]))
    | (?P<word>\w+(?:[-@.]\w+)*)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{5,}|.+@.+")
_SPELLED = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_SPELLED_NUMBER = re.compile(rf"\b(?:{'|'.join(_SPELLED)})\b")
_CURRENCIES = {"$": "usd|dollars?", "€": "eur|euros?", "£": "gbp", "¥": "jpy|yen", "₹": "inr|rupees?"}
_QUALIFIER = re.compile(r"(?<![\w-])[-−](?=[$€£¥₹]?\d)|[<>%]|(?<=\d)(?!(?:st|nd|rd|th|[ap]m)\b)[a-z]+\b")
_MAX_DIGITS = 28
MAX_MULTIPLE = 9


class ValueKind(StrEnum):
    ID = "id"
    AMOUNT = "amount"
    NUMBER = "number"
    DATE = "date"
    TIME = "time"
    CAPITALS = "code"
    """Five or more capital letters, which may be an id or only a loud word."""


class Value(NamedTuple):
    kind: ValueKind
    text: str
    key: str
    """The same for every spelling, as for `$1,200.00` and `1200`, or `7 PM` and `19:00:00`."""


def values(text: str) -> Iterator[Value]:
    for found in _VALUE.finditer(text):
        if word := found["word"]:
            if _CODE.fullmatch(word):
                yield Value(ValueKind.ID, word, word.casefold())
            elif len(word) > 4 and word.isupper():
                yield Value(ValueKind.CAPITALS, word, word.casefold())
        elif found["iso"]:
            yield Value(ValueKind.DATE, found[0].rstrip("T"), found["iso"])
            yield Value(ValueKind.NUMBER, found["year"], found["year"])
        elif month := found["month"] or found["month_last"]:
            day = int(found["day"] or found["day_first"])
            yield Value(ValueKind.DATE, found[0], f"{_MONTHS.index(month[:3].casefold()) + 1:02}-{day:02}")
        elif found["hour"]:
            hour = int(found["hour"])
            if found["half"]:
                hour = hour % 12 + 12 * (found["half"] in "pP")
            yield Value(ValueKind.TIME, found[0], f"{hour:02}:{found['minute'] or '00'}")
        else:
            digits = found["number"].replace(",", "")
            key = digits.rstrip("0").rstrip(".") if "." in digits else digits
            if found["sign"] or found["unit"]:
                yield Value(ValueKind.AMOUNT, found[0], key)
            elif len(digits) > 4 and found[0].isdigit() and not digits.endswith("00"):
                yield Value(ValueKind.ID, found[0], key)
            else:
                yield Value(ValueKind.NUMBER, found[0], key)


def known_keys(text: str) -> set[str]:
    """The keys of the values that `text` states, with the parts of its ids: `card_7447` gives `7447` too."""
    keys = {str(_SPELLED.index(word) + 1) for word in _SPELLED_NUMBER.findall(text.lower())}
    for value in values(text):
        keys.add(value.key)
        if value.kind is ValueKind.ID:
            keys.update(part for part in re.split(r"[-_.]", value.key) if len(part) > 3)
    return keys


def currencies(text: str) -> set[str]:
    """The signs of the currencies that `text` names."""
    text = text.casefold()
    return {
        sign for sign, words in _CURRENCIES.items() if sign in text or re.search(rf"\b(?:{words})\b", text)
    }


def qualifiers(text: str) -> list[str]:
    """The signs and attached units that a value's key leaves out, as in `-5` and `20kg`."""
    return _QUALIFIER.findall(text.casefold())


def respelled(text: str, like: str) -> str:
    """`text` with its times, dates and amounts spelled as in `like`. A model takes 49.9 and 49.90 for two."""
    spellings = {
        value.key: value.text
        for value in values(like)
        if value.kind in (ValueKind.TIME, ValueKind.DATE)
        or (value.kind is ValueKind.AMOUNT and ("," in value.text or "." in value.text))
    }

    def respell(found: re.Match[str]) -> str:
        value = next(values(found[0]), None)
        # An amount keeps its own currency.
        if (
            value is None
            or value.kind is ValueKind.AMOUNT
            or spellings.get(value.key, value.text) == value.text
        ):
            return found[0]
        if value.kind is not ValueKind.DATE:
            return spellings[value.key]
        return f"{spellings[value.key]} ({value.text})" + " at " * found[0].endswith("T")

    return _VALUE.sub(respell, text) if spellings else text


def without_values(text: str) -> str:
    """The text's plain words."""
    return _VALUE.sub(lambda found: found[0] if found["word"] and not any(values(found[0])) else " ", text)


def numbers(keys: Collection[str]) -> set[Decimal]:
    return {Decimal(key) for key in keys if len(key) < _MAX_DIGITS and key.replace(".", "", 1).isdecimal()}


def could_be_computed(amount: Value, operands: Collection[Decimal]) -> bool:
    """Whether it is a rounding, a small multiple, a sum or a difference of `operands`, or one in cents."""
    for wanted in numbers([amount.key]):
        half_step = Decimal(5).scaleb(-len(amount.key.partition(".")[2]) - 1)
        if wanted * 100 in operands or any(abs(each - wanted) <= half_step for each in operands):
            return True
        if any(wanted / times in operands for times in range(2, MAX_MULTIPLE + 1)):
            return True
        if any(wanted - each in operands or wanted + each in operands for each in operands):
            return True
    return False
