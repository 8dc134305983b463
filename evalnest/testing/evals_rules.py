"""What the Evals API refuses, as far as its SDKs' types and its public docs say.

These rules are written apart from the client's own tables, so that tests catch the client's mistakes.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from evalnest.testing.replies import Fault

HARMS = ("violence", "sexual", "self_harm", "hate_unfairness")
_TOOL_USE = ("tool_call_accuracy", "tool_selection", "tool_input_accuracy", "tool_output_utilization")
_AGENTIC = ("intent_resolution", "task_adherence", "task_completion")
NAVIGATION = "task_navigation_efficiency"
_REQUIRED = {
    **dict.fromkeys(("relevance", "coherence", *_AGENTIC, *HARMS), ("query", "response")),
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
    "input_image": {"image_url": str},
    "tool_call": {"tool_call_id": str, "name": str, "arguments": dict},
    "tool_result": {"tool_result": object},
}


class Refused(Exception):
    def __init__(self, message: str, code: str = "invalid_request_error", status: int = 400) -> None:
        self.fault = Fault(status, message, code=code)


def require(holds: object, message: str, code: str = "invalid_request_error") -> None:
    if not holds:
        raise Refused(message, code)


def check_eval(body: Any) -> None:
    _check_type("DataSourceConfig", body.get("data_source_config"))
    fields = body["data_source_config"]["item_schema"].get("properties", {})
    require(body.get("testing_criteria"), "testing_criteria is required")
    for criterion in body["testing_criteria"]:
        for name in re.findall(r"\{\{\s*item\.(\w+)", json.dumps(criterion)):
            require(name in fields, f"item.{name} is not in the item schema")
        if criterion.get("type") == "azure_ai_evaluator":
            _check_foundry(criterion, fields)
        else:
            _check_type("TestingCriterion", criterion)


def check_run(body: Any, definition: Any) -> None:
    import jsonschema

    _check_type("RunDataSource", body.get("data_source"))
    rows = [row["item"] for row in body["data_source"]["source"]["content"]]
    require(rows, "the data source is empty")
    validator = jsonschema.Draft202012Validator(definition["data_source_config"]["item_schema"])
    for row in rows:
        for error in validator.iter_errors(row):
            raise Refused(f"a row does not fit the item schema: {error.message}")
        for criterion in definition["testing_criteria"]:
            for parameter, template in criterion.get("data_mapping", {}).items():
                value = row.get(template.strip("{} ").removeprefix("item."))
                required = parameter in _REQUIRED.get(builtin_name(criterion), ())
                require(value or not required, f"{criterion['name']} got an empty {parameter}")
                if parameter in ("query", "response", "actions") and isinstance(value, list):
                    _check_messages(value)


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
    judged = name not in (*HARMS, NAVIGATION)
    given = criterion.get("initialization_parameters", {})
    require(not judged or given.get("deployment_name"), f"{name} needs a deployment_name")


def _check_messages(messages: Sequence[Any]) -> None:
    for message in messages:
        role, content = message.get("role"), message.get("content")
        require(role in ("system", "user", "assistant", "tool"), f"the role {role!r} is unknown")
        require(role != "tool" or message.get("tool_call_id"), "a tool message needs a tool_call_id")
        require(isinstance(content, str | list), "a message's content is text or a list")
        for part in content if isinstance(content, list) else ():
            require(part.get("type") in _PARTS, f"the content type {part.get('type')!r} is unknown")
            for key, kind in _PARTS[part["type"]].items():
                require(key in part and isinstance(part[key], kind), f"a {part['type']} part needs {key}")


def _check_type(name: str, value: Any) -> None:
    import pydantic

    try:
        _sdk_type(name).validate_python(value)
    except pydantic.ValidationError as error:
        raise Refused(f"not a valid {name}: {error!s:.500}") from None


@cache
def _sdk_type(name: str) -> Any:
    import pydantic
    from openai.types import eval_create_params
    from openai.types.evals import CreateEvalJSONLRunDataSourceParam

    kinds: dict[str, Any] = {
        "DataSourceConfig": eval_create_params.DataSourceConfigCustom,
        "TestingCriterion": eval_create_params.TestingCriterion,
        "RunDataSource": CreateEvalJSONLRunDataSourceParam,
    }
    return pydantic.TypeAdapter(kinds[name])
