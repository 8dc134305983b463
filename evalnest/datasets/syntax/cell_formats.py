"""What Excel shows for a cell that was typed as an amount, a percentage, a fraction or a month."""

import re
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

_DECIMALS = re.compile(r"[#,]*0(?:\.(0+))?(?![\d#.,E])").search
_CURRENCY = re.compile(r"(?<!\[)[$€£¥₹]").search
"""In `[$€-407]`, the first sign only opens the bracket."""
_FRACTION = re.compile(r"\?+/(\?+)").search
_MONTH = re.compile(r"(?:\[[^]]*\])?m{3,4}[\\ -]+y{2,4}").fullmatch
_MOST_TYPED_DIGITS = 13
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class FormattedCell(str):
    """A cell's exact value, as text."""

    shown: str


def with_format(text: str, cell: Any) -> str:
    if isinstance(cell.value, str | bool | None) or cell.number_format == "General":
        return text
    if (shown := _shown(cell.value, cell.number_format.partition(";")[0])) is None:
        return text
    formatted = FormattedCell(text)
    formatted.shown = shown
    return formatted


def _shown(value: Any, form: str) -> str | None:
    if isinstance(value, datetime):
        return f"{_MONTHS[value.month - 1]} {value.year}" if _MONTH(form) else None
    if not isinstance(value, int | float) or not abs(value) < 1e15:
        return None
    if fraction := _FRACTION(form):
        return str(Fraction(value).limit_denominator(10 ** len(fraction[1]) - 1))
    digits, currency = _DECIMALS(re.sub(r"\[[^]]*\]", "", form)), _CURRENCY(form)
    is_share = "%" in re.sub(r'"[^"]*"|\\.', "", form)
    number = Decimal(f"{value:.15g}").scaleb(2 * is_share)
    is_computed = len(number.as_tuple().digits) > _MOST_TYPED_DIGITS and not isinstance(value, int)
    if digits is None or not (is_computed or currency or "%" in form):
        return None
    rounded = number.quantize(Decimal(10) ** -min(len(digits[1] or ""), 10), ROUND_HALF_UP)
    # Digits that someone typed count, even where the format hides them. No one types parts of a cent.
    if is_computed or rounded == number or (currency and digits[1] and abs(number) >= 1):
        number = rounded
    sign, unit = "-" * (number < 0), "%" * ("%" in form)
    return f"{sign}{currency[0] if currency else ''}{abs(number):f}{unit}"
