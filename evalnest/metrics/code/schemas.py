"""Validating tool arguments and structured answers against a JSON Schema."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from evalnest.metrics.code.answers import json_in
from evalnest.metrics.code.scoring import (
    NO_RESPONSE,
    Mistake,
    ScoreFactory,
    clip,
    show,
)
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
    undefined = mark.not_measured("the item has no tool definitions")
    no_schemas = mark.not_measured("the definitions of the tools that were called have no schemas")

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return mark.without_calls(item.tool_calls)
        if item.tools is None:
            return undefined
        schemas = {tool.name: tool.parameters for tool in item.tools}
        calls = [each for each in enumerate(item.tool_calls) if schemas.get(each[1].name, True) is not None]
        authors = [message.author for message in item.response_messages for _ in message.calls]
        faults, doubts = [], []
        for at, call in calls:
            schema = schemas.get(call.name)
            if schema is not None and "anyOf" in schema:
                schema = _agents_own(schema, authors[at])
            try:
                fault = "no such tool is defined" if schema is None else _call_fault(schema, call.arguments)
            except Undecided as error:
                doubts.append(f"{call.name}: {error}")
                continue
            if fault:
                faults.append(Mistake("invalid_arguments", f"{call.name}: {fault}", call.name, at, fault))
        if faults or doubts:
            return mark.share(len(calls), faults, doubts, "broke a schema")
        return passed if calls else no_schemas

    return Check(name, run, threshold, reads=frozenset({"tool_calls", "tools"}))


def output_schema(schema: Mapping[str, Any] | type[Any], *, name: str = "output_schema") -> Check:
    """The answer satisfies a JSON Schema, or is valid as a pydantic model, a dataclass or another type.

    It reads `item.output`, or else the response as JSON text. Raises `UsageError` for an invalid schema.
    """
    settings: Any = schema
    violation: Callable[[Any], str | None]
    if is_type := not isinstance(schema, Mapping):
        violation = functools.partial(_type_violation, _adapter(schema))
    else:
        violation = functools.partial(_violation, settings := json.dumps(schema, default=_plain))
        if isinstance(problem := _validator(settings), str):
            raise UsageError(f"{name}: {problem}")
    mark = ScoreFactory(name)
    passed, unrecorded = mark.score(1, "the answer satisfies the schema"), mark.not_measured(NO_RESPONSE)

    def run(item: Item) -> Score:
        if item.response is None:
            return unrecorded
        try:
            answer = json_in(item.response) if item.output is None else item.output
            fault = violation(json.loads(item.response) if answer is None else answer)
        except Undecided as error:
            return mark.not_measured(str(error))
        except (ValueError, RecursionError):
            fault = f"the response is not JSON: {show(item.response)}"
        return passed if fault is None else mark.failed([Mistake("output", fault, detail=fault)])

    # A type may have validators of the user's.
    return Check(name, run, settings, reads=frozenset({"output", "response"}), blocking=is_type)


def _adapter(kind: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter

    if not isinstance(kind, str | None):
        with suppress(PydanticUserError):
            (adapter := TypeAdapter(kind)).json_schema()
            return adapter
    raise UsageError(f"{kind!r} is not a schema; give a JSON Schema as a dict, or a type such as a dataclass")


def _type_violation(adapter: Any, value: Any) -> str | None:
    """Its JSON Schema would leave out formats, bounds on decimals and validators."""
    from pydantic import ValidationError

    try:
        adapter.validate_json(json.dumps(value), strict=True, by_alias=True, by_name=True)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"]))
        return clip(f"{place}: {error['msg']}" if place else error["msg"])
    return None


def _agents_own(schema: Mapping[str, Any], agent: str | None) -> Mapping[str, Any]:
    """Where agents have different tools of one name, the schema has a branch for each, marked `x-agent`."""
    branches = schema["anyOf"] if agent and isinstance(schema["anyOf"], list) else ()
    own = [branch for branch in branches if isinstance(branch, dict) and branch.get("x-agent") == agent]
    return own[0] if len(own) == 1 else {**schema, "anyOf": own} if own else schema


def _call_fault(schema: Mapping[str, Any], arguments: Any) -> str | None:
    if arguments is None:
        raise Undecided("its arguments were not recorded")
    if isinstance(arguments, str):
        return f"its arguments are not a JSON object: {show(arguments)}"
    return _violation(json.dumps(schema, default=_plain), arguments)


def _violation(schema: str, value: Any) -> str | None:
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = _validator(schema)
    if isinstance(validator, str):
        raise Undecided(validator)
    try:
        if '"unevaluatedProperties"' in schema and '"patternProperties"' in schema:
            from evalnest.metrics.code.schema_keywords import with_literal_patterns

            validator = type(validator)(with_literal_patterns(validator.schema, value), registry=Registry())
        error = best_match(islice(validator.iter_errors(value), _MOST_ERRORS))
    except Unresolvable as unresolved:
        raise Undecided(f"its schema refers to {unresolved.ref}, which is not in it") from None
    except RecursionError:
        raise Undecided("its schema or its data nest too deeply") from None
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
