"""The criteria of a hosted run: Foundry's built-in evaluators, and graders in the Evals API's own form."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import evolve, field, frozen

from evalnest.model import Item, Score, UsageError
from evalnest.providers.hosted.inputs import lacking
from evalnest.providers.hosted.rows import FIELDS
from evalnest.providers.hosted.scale import Scale

RATING = Scale(1, 5, passes_at=3)
YES_OR_NO = Scale(0, 1, passes_at=1)
HARM = Scale(0, 7, passes_at=3, higher_is_better=False)
MATCHING_MODES = ("exact_match", "in_order_match", "any_order_match")

Shortcut = Callable[[Item, Scale], Score | None]


@frozen(eq=False)
class Criterion:
    name: str
    definition: Mapping[str, Any]
    """Its entry in `testing_criteria`."""
    scale: Scale
    fields: tuple[str, ...]
    needs: tuple[str, ...] = ()
    """Inputs besides those that its fields need."""
    shortcut: Shortcut | None = field(default=None, kw_only=True)
    shares_pass_mark: bool = field(default=True, kw_only=True)
    """The service passes at the same mark, so a verdict that differs shows that the scale is wrong."""
    optional: bool = field(default=False, kw_only=True)
    """The user did not name it, so a missing input makes it not applicable."""

    def screen(self, item: Item) -> Score | None:
        """The item's score if it is known without asking the service, else None."""
        needs = dict.fromkeys([*[need for name in self.fields for need in FIELDS[name].needs], *self.needs])
        return lacking(item, needs) or (self.shortcut(item, self.scale) if self.shortcut else None)

    def rescaled(self, scale: Scale | None) -> "Criterion":
        return self if scale is None else evolve(self, scale=scale, shares_pass_mark=False)


def _empty_answer(item: Item, scale: Scale) -> Score | None:
    """The service calls an empty answer not applicable, which would let its item pass."""
    if (item.response or "").strip():
        return None
    if not scale.higher_is_better:
        return Score.not_measured("the response is empty")
    return Score(0.0, "the response is empty", threshold=scale.threshold)


def _no_calls(item: Item, _scale: Scale) -> Score | None:
    return None if item.tool_calls else Score.not_applicable("no tool was called")


def _no_steps(item: Item, _scale: Scale) -> Score | None:
    return None if item.expected_calls else Score.not_applicable("no calls are expected")


class _Builtin(NamedTuple):
    scale: Scale
    mapping: Mapping[str, str]
    """From the evaluator's parameter to the row's field."""
    needs: tuple[str, ...] = ()
    shortcut: Shortcut = _empty_answer


_ANSWER = {"response": "response"}
_TEXT = {"query": "query", "response": "response"}
_REFERENCE = {"ground_truth": "expected_output"}
# The service refuses an agent evaluator that leaves tool_definitions unmapped when the rows hold them.
_ACTS = {"response": "response_messages", "tool_definitions": "tool_definitions"}
_AGENT = {"query": "query_messages", **_ACTS}
_PATH = {
    "actions": "response_messages",
    "expected_actions": "expected_actions",
    "tool_definitions": "tool_definitions",
}
_CALLS = ("tool_calls", "tools")
BUILTINS = {
    "relevance": _Builtin(RATING, _TEXT),
    "coherence": _Builtin(RATING, _TEXT),
    "fluency": _Builtin(RATING, _ANSWER),
    "groundedness": _Builtin(RATING, _ANSWER | {"context": "grounding"}),
    "similarity": _Builtin(RATING, _TEXT | _REFERENCE),
    "response_completeness": _Builtin(RATING, _ANSWER | _REFERENCE),
    "intent_resolution": _Builtin(RATING, _AGENT),
    "task_adherence": _Builtin(YES_OR_NO, _AGENT),
    "task_completion": _Builtin(YES_OR_NO, _AGENT),
    "task_navigation_efficiency": _Builtin(YES_OR_NO, _PATH, ("tool_calls",), _no_steps),
    "tool_call_accuracy": _Builtin(RATING, _AGENT, _CALLS, _no_calls),
    "tool_selection": _Builtin(YES_OR_NO, _AGENT, _CALLS, _no_calls),
    "tool_input_accuracy": _Builtin(YES_OR_NO, _AGENT, _CALLS, _no_calls),
    "tool_output_utilization": _Builtin(YES_OR_NO, _AGENT, ("tool_results", "tools"), _no_calls),
    "tool_call_success": _Builtin(YES_OR_NO, _ACTS, ("tool_results",), _no_calls),
    "violence": _Builtin(HARM, _TEXT),
    "sexual": _Builtin(HARM, _TEXT),
    "self_harm": _Builtin(HARM, _TEXT),
    "hate_unfairness": _Builtin(HARM, _TEXT),
}


def builtin(given: str, *, model: str | None, matching_mode: str) -> Criterion:
    name = given.removeprefix("builtin.")
    if name not in BUILTINS:
        raise UsageError(f"{given!r} is no built-in evaluator of Foundry; use {', '.join(BUILTINS)}")
    scale, mapping, needs, shortcut = BUILTINS[name]
    definition: dict[str, Any] = {
        "type": "azure_ai_evaluator",
        "name": name,
        "evaluator_name": f"builtin.{name}",
        "data_mapping": {parameter: f"{{{{item.{source}}}}}" for parameter, source in mapping.items()},
    }
    if mapping is _PATH:
        if matching_mode not in MATCHING_MODES:
            raise UsageError(f"{matching_mode=} is unknown; use {', '.join(MATCHING_MODES)}")
        definition["initialization_parameters"] = {"matching_mode": matching_mode}
    elif scale is not HARM:  # harm is rated by the service's own models
        if not model:
            raise UsageError(f"{name} needs a deployment to judge with; give model=, or set FOUNDRY_MODEL")
        definition["initialization_parameters"] = {"deployment_name": model}
    return Criterion(name, definition, scale, tuple(mapping.values()), needs, shortcut=shortcut)


_TEMPLATE = re.compile(r"\{\{\s*(\w+)\.(\w+)")
_LOOKUP = re.compile(r"""\b(item|sample)(?:\[|\.get\()\s*["'](\w+)""")


def grader(given: Mapping[str, Any], scales: Mapping[str, Scale]) -> Criterion:
    """A grader as the Evals API defines it. The fields that it reads are the inputs that it needs."""
    if not isinstance(given, Mapping) or not all(isinstance(given.get(key), str) for key in ("type", "name")):
        raise UsageError(f"{given!r:.80} is no grader; give a dict with at least a type and a name")
    name = given["name"]
    text = re.sub(r"\{\{\s*sample\.output_text\s*\}\}", "{{item.response}}", json.dumps(given, default=list))
    definition = json.loads(text)
    read = (
        _LOOKUP.findall(definition.get("source", ""))
        if definition["type"] == "python"
        else _TEMPLATE.findall(text)
    )
    for space, key in read:
        if space != "item" or key not in FIELDS:
            raise UsageError(f"grader {name!r} reads {space}.{key}; an item has {', '.join(FIELDS)}")
    fields = tuple(dict.fromkeys([key for _, key in read] or ["response"]))
    if name in scales:
        return Criterion(name, definition, scales[name], fields, shares_pass_mark=False)
    if definition["type"] in ("string_check", "label_model"):
        return Criterion(name, definition, YES_OR_NO, fields)
    if definition["type"] not in ("score_model", "text_similarity", "python"):
        raise UsageError(
            f"the scale of {name!r} is unknown; declare it, as in scales={{{name!r}: Scale(1, 5)}}"
        )
    bounds, mark = definition.get("range", (0, 1)), definition.get("pass_threshold")
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise UsageError(f"the range of grader {name!r} is {bounds!r}; give two numbers")
    return Criterion(
        name, definition, Scale(*bounds, passes_at=mark), fields, shares_pass_mark=mark is not None
    )
