"""The JSON Schema keywords for which jsonschema's own code can run for ever or fail a good call."""

import json
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from jsonschema import ValidationError

from evalnest.metrics.code.scoring import show
from evalnest.model.matchers import found

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]


def keywords(stock: Mapping[str, Keyword]) -> dict[str, Keyword]:
    def additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Errors:
        patterns = schema.get("patternProperties")
        if patterns and isinstance(value, dict):
            value = {key: value[key] for key in value if not any(found(each, key) for each in patterns)}
        named = {"properties": schema.get("properties", {})}
        yield from stock["additionalProperties"](validator, rule, value, named)

    def type_(validator: Any, types: Any, value: Any, schema: Any) -> Errors:
        if value is not None or schema.get("nullable") is not True:  # OpenAPI's word, which Gemini uses.
            yield from stock["type"](validator, types, value, schema)

    return {
        "additionalProperties": additional_properties,
        "type": type_,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }


def with_literal_patterns(schema: Any, value: Any) -> Any:
    """The schema with each pattern for keys replaced by the list of the value's keys that it matches.

    For `unevaluatedProperties`, jsonschema matches those patterns itself, with no time limit.
    """
    keys = set(_keys(value))

    def literal(number: int, expression: str) -> str:
        names = "|".join(re.escape(key) for key in keys if found(expression, key))
        return rf"(?#{number})\A(?:{names or '(?!)'})\Z"

    def replaced(part: dict[str, Any]) -> dict[str, Any]:
        if isinstance(rules := part.get("patternProperties"), dict):
            part["patternProperties"] = {literal(at, each): rules[each] for at, each in enumerate(rules)}
        return part

    return json.loads(json.dumps(schema), object_hook=replaced)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from map(str, value)
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from _keys(member)


def _pattern(_validator: Any, expression: str, value: Any, _schema: Any) -> Errors:
    """jsonschema matches with `re`, which a model's odd string can keep backtracking for ever."""
    if isinstance(value, str) and not found(expression, value):
        yield ValidationError(f"{show(value)} does not match /{expression}/")


def _pattern_properties(validator: Any, rules: Mapping[str, Any], value: Any, _schema: Any) -> Errors:
    for key in value if isinstance(value, dict) else ():
        for expression, rule in rules.items():
            if found(expression, key):
                yield from validator.descend(value[key], rule, path=key, schema_path=expression)


def _multiple_of(validator: Any, step: float, value: Any, _schema: Any) -> Errors:
    """As the decimals were written: in binary floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and (
        not -math.inf < value < math.inf or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _unique_items(_validator: Any, wanted: bool, value: Any, _schema: Any) -> Errors:
    """jsonschema compares every pair of objects."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{show(value)} has repeated members")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(member)) for key, member in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value
