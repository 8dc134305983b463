"""Validating tool arguments against the JSON Schema of their tool."""

import functools
import json
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from evalnest.metrics.code.scoring import NO_CALL_RECORD, NO_CALLS, ScoreFactory, clip, show
from evalnest.model import Item, Score, UsageError
from evalnest.model.matchers import Undecided
from evalnest.model.metric import Check

_MOST_ERRORS = 20
"""One is reported, and each costs time."""


def tool_arguments(*, threshold: float = 1.0, name: str = "tool_arguments") -> Check:
    """The share of calls whose arguments satisfy their tool's JSON Schema. It passes when all do.

    A call to an undefined tool fails, and one to a tool without a schema is left out. A `$ref` to another
    document is never fetched.
    """
    import jsonschema  # noqa: F401  # loaded now, so that the first item does not stall the kernel

    mark = ScoreFactory(name, threshold)
    passed = mark.score(1, "every call satisfies its schema")
    unrecorded, idle = mark.not_measured(NO_CALL_RECORD), mark.not_applicable(NO_CALLS)
    undefined = mark.not_measured("the item has no tool definitions")
    no_schemas = mark.not_measured("the definitions of the tools that were called have no schemas")

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return unrecorded if item.tool_calls is None else idle
        if item.tools is None:
            return undefined
        schemas = {tool.name: tool.parameters for tool in item.tools}
        calls = [each for each in enumerate(item.tool_calls) if schemas.get(each[1].name, True) is not None]
        faults, doubts = {}, []
        for at, call in calls:
            schema = schemas.get(call.name)
            try:
                fault = "no such tool is defined" if schema is None else _violation(schema, call.arguments)
            except Undecided as error:
                doubts.append(f"{call.name}: {error}")
                continue
            if fault:
                faults[at] = f"{call.name}: {fault}"
        if faults or doubts:
            return mark.share(len(calls), faults, doubts, "broke a schema")
        return passed if calls else no_schemas

    return Check(name, run, threshold)


def _violation(schema: Mapping[str, Any], arguments: Any) -> str | None:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    if arguments is None:
        raise Undecided("its arguments were not recorded")
    if isinstance(arguments, str):
        return f"its arguments are not a JSON object: {show(arguments)}"
    validator = _validator(json.dumps(schema, default=_plain))
    if isinstance(validator, str):
        raise Undecided(validator)
    try:
        error = best_match(islice(validator.iter_errors(arguments), _MOST_ERRORS))
    except Unresolvable as unresolved:
        raise Undecided(f"its schema refers to {unresolved.ref}, which is not in it") from None
    except RecursionError:
        raise Undecided("its schema or its arguments nest too deeply") from None
    except (UsageError, re.error) as bad_pattern:
        raise Undecided(f"its schema is invalid: {bad_pattern}") from None
    if error is None:
        return None
    place = error.json_path.removeprefix("$").removeprefix(".")
    return f"{place}: {clip(error.message)}" if place else clip(error.message)


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else str(value)


@functools.lru_cache(maxsize=1024)
def _validator(text: str) -> Any:
    """The validator of a schema, or why it has none. Keyed by text, as each item may hold its own copy."""
    from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(text)
    if not isinstance(schema.get("$schema", ""), str):
        return "its schema is invalid at $schema: it is not text"
    # Many generators write draft 7 without saying so; it differs where `items` is a list.
    for default in (Draft202012Validator, Draft7Validator):
        dialect: Any = validators.validator_for(schema, default=default)
        try:
            dialect.check_schema(schema, format_checker=None)
        except SchemaError as error:
            problem = f"its schema is invalid at {error.json_path}: {clip(error.message)}"
            continue
        # With $schema left in, a reference to the root would go back to the stock validator.
        schema.pop("$schema", None)
        # An empty registry has no way to retrieve, where the default one would open the URL.
        return _adapted(dialect)(schema, registry=Registry())
    return problem


@functools.cache
def _adapted(dialect: Any) -> Any:
    from jsonschema import validators

    from evalnest.metrics.code.schema_keywords import keywords

    return validators.extend(dialect, keywords(dialect.VALIDATORS))  # type: ignore[no-untyped-call]  # no stub
