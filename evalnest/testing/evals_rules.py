"""What the Evals API refuses, going by its SDKs' types, its docs and the source of azure-ai-evaluation.

These rules are written apart from the client's own tables, so that tests catch the client's mistakes.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalnest.testing.replies import Fault

HARMS = ("violence", "sexual", "self_harm", "hate_unfairness")
OVERLAPS = ("f1_score", "bleu_score", "gleu_score", "meteor_score", "rouge_score")
NEED_DEFINITIONS = ("tool_call_accuracy", "tool_selection", "tool_input_accuracy")
_RISKS = ("protected_material", "code_vulnerability", "indirect_attack")
_AGENT_RISKS = ("prohibited_actions", "sensitive_data_leakage")
_WITH_CONTEXT = ("groundedness_pro", "ungrounded_attributes")
_TOOL_USE = (*NEED_DEFINITIONS, "tool_output_utilization")
_AGENTIC = ("intent_resolution", "task_adherence", "task_completion")
NAVIGATION = "task_navigation_efficiency"
_REQUIRED = {
    **dict.fromkeys(("relevance", "coherence", *_AGENTIC, *HARMS, *_RISKS), ("query", "response")),
    **dict.fromkeys(_AGENT_RISKS, ("query", "response", "tool_calls")),
    **dict.fromkeys(_WITH_CONTEXT, ("query", "response", "context")),
    **dict.fromkeys(OVERLAPS, ("response", "ground_truth")),
    "retrieval": ("query", "context"),
    "document_retrieval": ("retrieval_ground_truth", "retrieved_documents"),
    **dict.fromkeys(_TOOL_USE, ("query", "response", "tool_definitions")),
    "fluency": ("response",),
    "tool_call_success": ("response",),
    "groundedness": ("response", "context"),
    "similarity": ("query", "response", "ground_truth"),
    "response_completeness": ("response", "ground_truth"),
    NAVIGATION: ("actions", "expected_actions"),
}
_SEE_TOOLS = (*_TOOL_USE, *_AGENTIC, "tool_call_success", NAVIGATION)
_PARTS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "tool_call": {"tool_call_id": str, "name": str, "arguments": dict},
    "tool_result": {"tool_result": object},
}
_PARTS_BY_ROLE = {
    "system": ["text"],
    "user": ["text"],
    "assistant": ["text", "tool_call"],
    "tool": ["tool_result"],
}
GRADERS: dict[str, dict[str, type]] = {
    "string_check": {"input": str, "operation": str, "reference": str},
    "text_similarity": {"input": str, "reference": str, "evaluation_metric": str, "pass_threshold": object},
    "python": {"source": str},
    "score_model": {"input": list, "model": str},
    "label_model": {"input": list, "model": str, "labels": list, "passing_labels": list},
}
"""The fields that each type of grader requires, besides its type and name."""
_MAX_ROW = 2 * 2**20


class Refused(Exception):
    def __init__(self, message: str, code: str = "invalid_request_error", status: int = 400) -> None:
        self.fault = Fault(status, message, code=code)


def require(holds: object, message: str, code: str = "invalid_request_error") -> None:
    if not holds:
        raise Refused(message, code)


def check_eval(body: Any) -> None:
    _check_fields(body.get("data_source_config"), "data_source_config", {"custom": {"item_schema": dict}})
    fields = body["data_source_config"]["item_schema"].get("properties", {})
    require(body.get("testing_criteria"), "testing_criteria is required")
    for criterion in body["testing_criteria"]:
        for name in re.findall(r"\{\{\s*item\.(\w+)", json.dumps(criterion)):
            require(name in fields, f"item.{name} is not in the item schema")
        if criterion.get("type") == "azure_ai_evaluator":
            _check_foundry(criterion, fields)
        else:
            require(isinstance(criterion.get("name"), str), "a grader needs a name")
            _check_fields(criterion, "a grader", GRADERS)


def check_run(body: Any, definition: Any) -> None:
    import jsonschema

    _check_fields(body.get("data_source"), "data_source", {"jsonl": {"source": dict}})
    _check_fields(body["data_source"]["source"], "its source", {"file_content": {"content": list}})
    rows = [row["item"] for row in body["data_source"]["source"]["content"]]
    require(rows, "the data source is empty")
    validator = jsonschema.Draft202012Validator(definition["data_source_config"]["item_schema"])
    for row in rows:
        require(len(json.dumps(row, ensure_ascii=False).encode()) <= _MAX_ROW, "a row is over 2 MB")
        for error in validator.iter_errors(row):
            raise Refused(f"a row does not fit the item schema: {error.message}")
        for criterion in definition["testing_criteria"]:
            for parameter, value in mapped_inputs(criterion, row).items():
                required = parameter in _REQUIRED.get(builtin_name(criterion), ())
                require(value or not required, f"{criterion['name']} got an empty {parameter}")
                if parameter in ("query", "response", "actions") and isinstance(value, list):
                    _check_messages(value)


def mapped_inputs(criterion: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    templates = criterion.get("data_mapping", {})
    return {name: row.get(each.strip("{} ").removeprefix("item.")) for name, each in templates.items()}


def builtin_name(criterion: Mapping[str, Any]) -> str:
    name: str = criterion.get("evaluator_name", "")
    return name.removeprefix("builtin.") if name.startswith("builtin.") else ""


def _check_foundry(criterion: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
    require(criterion.get("name") and criterion.get("evaluator_name"), "name and evaluator_name are required")
    if not (name := builtin_name(criterion)):
        return
    require(name in _REQUIRED, f"there is no evaluator builtin.{name}")
    with_tools = ("tool_definitions",) if name in _SEE_TOOLS and "tool_definitions" in fields else ()
    for parameter in (*_REQUIRED[name], *with_tools):
        template = criterion.get("data_mapping", {}).get(parameter, "")
        mapped = re.fullmatch(r"\{\{item\.\w+\}\}", template)
        require(mapped, f"{name} needs a mapping for {parameter}", "MissingRequiredDataMapping")
    judged = name not in (
        *HARMS,
        *OVERLAPS,
        *_RISKS,
        *_AGENT_RISKS,
        *_WITH_CONTEXT,
        NAVIGATION,
        "document_retrieval",
    )
    given = criterion.get("initialization_parameters", {})
    require(not judged or given.get("deployment_name"), f"{name} needs a deployment_name")


def _check_messages(messages: Sequence[Any]) -> None:
    for message in messages:
        role, content = message.get("role"), message.get("content")
        require(role in _PARTS_BY_ROLE, f"the role {role!r} is unknown")
        require(role != "tool" or message.get("tool_call_id"), "a tool message needs a tool_call_id")
        require(
            content and isinstance(content, str | list), "a message's content is text or a list, not empty"
        )
        for part in content if isinstance(content, list) else ():
            _check_fields(part, f"a {role}'s part", {kind: _PARTS[kind] for kind in _PARTS_BY_ROLE[role]})


def _check_fields(value: Any, what: str, by_type: Mapping[str, Mapping[str, type]]) -> None:
    is_known = isinstance(value, dict) and value.get("type") in by_type
    require(is_known, f"the type of {what} must be one of {', '.join(by_type)}")
    for name, kind in by_type[value["type"]].items():
        require(
            name in value and isinstance(value[name], kind), f"{what} of type {value['type']} needs {name}"
        )
