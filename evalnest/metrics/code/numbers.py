"""Numbers in text, each in one spelling: 1,200.00 is 1200, and .5 is 1/2."""

import re
from fractions import Fraction

NUMBER = (
    r"(?:(?<![\da-z)%-])-\p{Sc}?)?"  # A hyphen after a word or a number is no sign.
    r"(?:[1-9]\d{0,2}(?:[ '’]\d{3}(?!\d))++|\d++|(?<![\w.])\.\d++)"
    r"(?:[.,/:]\d++)*+(?:e[-+]?\d{1,2}\b|\^-?\d++)?"
)
"""A pattern for the `regex` package, over folded text."""

_LONGEST = 60
_GROUPED_BY_COMMAS = re.compile(r"[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?").fullmatch
_DECIMAL_COMMA = re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}").fullmatch
_CODE = re.compile(r"0\d").match


def spellings(number: str) -> list[str]:
    """The usual spelling of a match of `NUMBER`, or of each member of a list such as 1,2,3.

    Dates, times, versions and codes with a leading zero stay as they are.
    """
    if number.isdecimal() or len(number) > _LONGEST:
        return [number]
    sign, digits = "-" * number.startswith("-"), re.sub(r"^[^\d.]+|[ '’]", "", number)
    if _GROUPED_BY_COMMAS(digits):
        digits = digits.replace(",", "")
    elif _DECIMAL_COMMA(digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif "," in digits:
        return [spelling for member in (sign + digits).split(",") for spelling in spellings(member)]
    if ":" in digits:
        return [sign + re.sub(r"^0(?=\d)|(?::00)+$", "", digits)]
    try:
        value = None if _CODE(digits) else Fraction(sign + digits)
    except (ValueError, ZeroDivisionError):
        value = None
    # Five out of five is not 1.
    return [sign + digits if value is None or ("/" in digits and value.denominator == 1) else str(value)]
