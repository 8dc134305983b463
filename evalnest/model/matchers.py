"""Comparing an expected argument with an actual one: JSON equality, and matchers for generated values.

A matcher is plain data, an object whose `$match` is a string, so that it can be written in a dataset file
and survives a journal. Only a predicate's function does not.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from evalnest.model.errors import EvalnestError, UsageError, describe
from evalnest.model.fingerprint import fingerprint
from evalnest.model.frozen import FrozenDict, freeze
from evalnest.model.paths import ABSENT
from evalnest.model.structured import json_key, plain

if TYPE_CHECKING:
    import regex

    from evalnest.model.item import Case, Item

KEY = "$match"
PATTERN_TIMEOUT = 0.1
_INLINE_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x", re.ASCII: "a"}
_LOOSELY = str.maketrans("'", '"', " ,./-_*^")
_JSON = (str, int, float, dict, list, tuple, type(None))
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?").fullmatch
_LONG_DECIMAL = re.compile(r"-?(?=[\d.]{17})\d+\.\d+").fullmatch
"""A decimal that was recorded as text, since a float would lose digits."""
_FIELDS = {
    "anything": set(),
    "one_of": {"values"},
    "pattern": {"pattern"},
    "loose": {"value"},
    "tolerance": {"value", "within"},
    "predicate": {"name", "code"},
}


class Undecided(EvalnestError):
    """A comparison could not be made, so it is neither a match nor a mismatch."""


class Matcher(FrozenDict):
    """A matcher's data and, for a predicate, its function. Copies of the data around it share it."""

    __slots__ = ("_function",)

    def __init__(self, fields: Mapping[str, Any], function: Callable[[Any], object] | None = None) -> None:
        super().__init__(fields)
        self._function, self._levels = function, 1

    @property
    def function(self) -> Callable[[Any], object] | None:
        return self._function

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Matcher, (dict(self), self._function)


def anything() -> Matcher:
    """Any value, null included. The argument must be present."""
    return Matcher({KEY: "anything"})


def one_of(*values: Any, optional: bool = False) -> Matcher:
    """Any of the values, which may hold matchers. With `optional`, the key may also be absent."""
    return _checked(
        {KEY: "one_of", "values": freeze(values, "one_of")} | ({"optional": True} if optional else {})
    )


def may_be_absent(expected: Any) -> bool:
    return is_matcher(expected) and expected.get("optional") is True


def pattern(expression: str | re.Pattern[str]) -> Matcher:
    """A string in which the regular expression is found. Anchor it with ^ and $ to match the whole."""
    return _checked({KEY: "pattern", "pattern": pattern_text(expression)})


def loose(text: str) -> Matcher:
    """A string that equals `text` but for case, spaces, the kind of quote, and the marks `,./-_*^`."""
    return _checked({KEY: "loose", "value": text})


def tolerance(value: float, within: float) -> Matcher:
    """A number no further than `within` from `value`."""
    return _checked({KEY: "tolerance", "value": _json_form(value), "within": _json_form(within)})


def predicate(function: Callable[[Any], object]) -> Matcher:
    """A value for which `function` returns true. It runs in a thread, under its source's timeout."""
    check_plain_function(function, "a predicate")
    name = getattr(function, "__name__", type(function).__name__)
    return Matcher(
        {KEY: "predicate", "name": name, "code": fingerprint(function, with_secrets=True)}, function
    )


def check_plain_function(function: object, role: str) -> None:
    """An async function would return a coroutine, which always reads as true."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise UsageError(f"{role} must be a plain function, not {function!r}")


def truth(returned: object, role: str) -> bool:
    """What a plain function answered. A lambda can return a coroutine too."""
    if inspect.isawaitable(returned):
        getattr(returned, "close", bool)()
        raise UsageError(f"{role} must be a plain function, and returned something to await")
    return bool(returned)


def _checked(fields: dict[str, Any]) -> Matcher:
    if problem := _flaw(fields):
        raise UsageError(problem)
    return Matcher(fields)


def is_matcher(value: Any) -> bool:
    # MongoDB's own $match stage holds an object, so it stays an ordinary value.
    return isinstance(value, dict) and isinstance(value.get(KEY), str)


def matches(expected: Any, actual: Any) -> bool:
    """JSON equality, with matchers at any depth: 1 equals 1.0, not true or "1". Raises `Undecided`.

    A value that JSON lacks, such as a decimal or an enum, counts in its JSON form.
    """
    if type(expected) is str and type(actual) is str:
        return expected == actual or _same_time(expected, actual)
    if is_matcher(expected):
        return _apply(expected, actual)
    if not (isinstance(expected, _JSON) and isinstance(actual, _JSON)):
        if not isinstance(actual, bool) and (expected == actual) is True:  # as for pytest's approx
            return True
        forms = _json_form(expected), _json_form(actual)
        return ABSENT not in forms and matches(*forms)
    if isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        return len(expected) == len(actual) and all(map(matches, expected, actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        expected, actual = with_text_keys(expected), with_text_keys(actual)
        return actual.keys() <= expected.keys() and all(
            matches(member, actual[key]) if key in actual else may_be_absent(member)
            for key, member in expected.items()
        )
    return bool(expected == actual) or (isinstance(expected, str) and _same_time(expected, actual))


def with_text_keys(data: dict[Any, Any]) -> dict[str, Any]:
    if all(type(key) is str for key in data):
        return data
    return {json_key(key): member for key, member in data.items()}


def _json_form(value: Any) -> Any:
    try:
        return value if isinstance(value, _JSON) else plain("the value", value)
    except UsageError:
        return ABSENT


def _same_time(expected: str, actual: Any) -> bool:
    """Libraries write one moment in several ways: with a T or a space, with Z or +00:00, in any zone."""
    if _TIME(expected) and isinstance(actual, str) and _TIME(actual):
        with suppress(ValueError):
            return datetime.fromisoformat(expected) == datetime.fromisoformat(actual)
    return False


def _apply(matcher: Mapping[str, Any], actual: Any) -> bool:
    if problem := _flaw(matcher):
        raise Undecided(problem)
    kind = matcher[KEY]
    if kind == "one_of":
        return any(matches(value, actual) for value in matcher["values"])
    if kind != "predicate":
        actual = _json_form(actual)
    if kind == "pattern":
        return isinstance(actual, str) and found(matcher["pattern"], actual)
    if kind == "loose":
        return isinstance(actual, str) and _loosely(actual) == _loosely(matcher["value"])
    if kind == "tolerance":
        value, within = matcher["value"], matcher["within"]
        actual = float(actual) if isinstance(actual, str) and _LONG_DECIMAL(actual) else actual
        # The slack keeps 1.1 within 0.1 of 1.0, which binary floats deny.
        slack = within and 2 * math.ulp(abs(value) + within)
        return _is_number(actual) and bool(value - within - slack <= actual <= value + within + slack)
    if isinstance(matcher, Matcher) and matcher.function is not None:
        try:
            return truth(matcher.function(actual), "a predicate")
        except Exception as error:
            raise Undecided(f"the predicate {matcher['name']} raised {describe(error)}") from error
    return True


def _loosely(text: str) -> str:
    return text.translate(_LOOSELY).lower()


def unusable(expected: Any) -> str | None:
    """Why a matcher somewhere in `expected` cannot run, if one cannot."""
    if is_matcher(expected):
        return _flaw(expected)
    members = expected.values() if isinstance(expected, dict) else expected
    if isinstance(expected, dict | list | tuple):
        for member in members:
            if not isinstance(member, str) and (problem := unusable(member)):
                return problem
    return None


def holds_predicate(expected: Any) -> bool:
    """Whether comparing with `expected` would call a user's function."""
    if isinstance(expected, Matcher) and expected.function is not None:
        return True
    if isinstance(expected, dict):
        return any(map(holds_predicate, expected.values()))
    return isinstance(expected, list | tuple) and any(map(holds_predicate, expected))


def has_predicate(item: "Item | Case") -> bool:
    """Whether a check of the item's expectations would call a user's function."""
    return holds_predicate([item.expected_state, *[call.arguments for call in item.expected_calls or ()]])


def _flaw(matcher: Mapping[str, Any]) -> str | None:
    kind = matcher[KEY]
    if kind not in _FIELDS:
        return f"the matcher {kind!r} is unknown; use {', '.join(_FIELDS)}"
    if kind == "predicate" and getattr(matcher, "function", None) is None:
        return f"the predicate {matcher.get('name', '')} came from storage, which does not keep its function"
    if matcher.keys() - {KEY, "optional"} != _FIELDS[kind]:
        return f"the matcher {kind!r} takes {' and '.join(sorted(_FIELDS[kind])) or 'no other key'}"
    if kind == "one_of":
        values = matcher["values"]
        return (
            unusable(values) if isinstance(values, list | tuple) else f"one_of takes a list, not {values!r}"
        )
    if kind == "tolerance":
        value, within = matcher["value"], matcher["within"]
        if not (_is_number(value) and _is_number(within) and math.isfinite(value + within) and within >= 0):
            return f"a tolerance takes a number and a distance of 0 or more, not {value!r} and {within!r}"
    if kind == "loose" and not isinstance(matcher["value"], str):
        return f"loose takes text, not {matcher['value']!r}"
    if kind == "pattern":
        try:
            compile_pattern(pattern_text(matcher["pattern"]))
        except UsageError as error:
            return str(error)
    return None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def show_matcher(matcher: Mapping[str, Any]) -> str:
    """A usable matcher in words, for a reason."""
    wording = {
        "anything": "any value",
        "one_of": "one of {values}",
        "pattern": "text matching /{pattern}/",
        "loose": '"{value}", in any case or punctuation',
        "tolerance": "{value} ± {within}",
        "predicate": "a value that satisfies {name}",
    }
    return wording[matcher[KEY]].format_map(matcher)


def pattern_text(expression: str | re.Pattern[str]) -> str:
    """A regular expression as text, with a compiled one's flags written inline."""
    if isinstance(expression, str):
        return expression
    if not isinstance(expression, re.Pattern):
        raise UsageError(f"{expression!r} is not a regular expression; give its text")
    flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if expression.flags & flag)
    return f"(?{flags}){expression.pattern}" if flags else expression.pattern


@functools.lru_cache(maxsize=1024)
def compile_pattern(expression: str) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(expression)
    except regex.error as error:
        raise UsageError(f"/{expression}/ is not a regular expression: {error}") from error


def found(expression: str, text: str, timeout: float = PATTERN_TIMEOUT) -> bool:
    """Whether the expression occurs in the text. Raises `Undecided` rather than backtrack for ever."""
    search = compile_pattern(expression).search
    # Giving up the GIL costs more than an ordinary search, so only a long one lets other threads run.
    with suppress(TimeoutError):
        return search(text, concurrent=False, timeout=min(timeout, 0.002)) is not None
    try:
        return search(text, concurrent=True, timeout=timeout) is not None
    except TimeoutError:
        raise Undecided(f"the pattern /{expression}/ ran for more than {timeout:g} s") from None
