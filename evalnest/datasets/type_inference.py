"""Table cells and unquoted YAML, whose type depends on the field that they fill.

`1.10` is a number as a score and text as an answer, so the readers leave it as it was written.
"""

import ast
import json
import re
from typing import Any

from evalnest.datasets.syntax.json_text import parse_json
from evalnest.model import InputError

# No leading zeros and at most 18 digits: anything else is a code, which a number would spoil.
_NUMBER = re.compile(
    r"[-+]?(?:(0|[1-9]\d{0,17})|(?:(?:0|[1-9]\d{0,17})?\.\d+|\d(?=[eE]))(?:[eE][-+]?\d\d?)?)", re.A
)
# 1,234 could be a thousand or a fraction, and stays text.
_DECIMAL_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)(0|[1-9]\d{0,17}),\d+", re.A)
_BOOLEANS = {"true": True, "false": False}
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY_LIST = re.compile(rf"\[{_QUOTED}(?:\s+{_QUOTED})++\]")
_TEXT_KEYS = frozenset({"content", "text"})


class Scalar(str):
    """Unquoted YAML."""

    __slots__ = ()


class UntypedCell(Scalar):
    """A table cell, which may also hold a list or an object."""

    __slots__ = ()


def infer_types(value: Any, *, transcript: bool = False) -> Any:
    """Convert cells that look like numbers, booleans or lists, except a transcript's message text."""
    if isinstance(value, dict):
        return {
            key: str(member)
            if transcript and key in _TEXT_KEYS and isinstance(member, str)
            else infer_types(member, transcript=transcript and key not in ("arguments", "args", "input"))
            for key, member in value.items()
        }
    if isinstance(value, list):
        return [infer_types(member, transcript=transcript) for member in value]
    if not isinstance(value, Scalar):
        return value
    text = value.strip()
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] else float(text)
    if len(text) <= 5 and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if type(value) is UntypedCell:
        if _DECIMAL_COMMA.fullmatch(text):
            return float(text.replace(",", "."))
        if not isinstance(data := parse_literal(text), str | InputError):
            return data
    return str(value)


def parse_literal(text: str) -> Any:
    """Parse a list or an object. Returns `text` if it opens with no bracket, and an `InputError` if bad.

    Besides JSON this reads Python literals, which pandas and Ragas write. Nothing is executed.
    """
    literal = text.strip()
    if not literal.startswith(("[", "{")):
        return text
    if "\xa0" in literal:  # Text pasted from a page has no-break spaces between its members too.
        literal = re.sub(rf"({_QUOTED}|['\"].*)|\xa0", lambda found: found[1] or " ", literal, flags=re.S)
    data = parse_json(literal)
    if not isinstance(data, InputError) or not literal.endswith(("]", "}")):
        return data
    if _NUMPY_LIST.fullmatch(literal):  # It has no commas, so Python would join its members.
        literal = f"[{','.join(re.findall(_QUOTED, literal))}]"
    try:
        return parse_json(json.dumps(ast.literal_eval(literal)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return data
