"""Tool definitions, in any provider's form."""

from collections.abc import Iterator
from typing import Any

from evalnest.model import InputError, ToolDefinition
from evalnest.transcripts.coerce import Fields, decoded, describe_shape, fields_of, first, several

_GROUPS = ("tools", "functions", "function_declarations", "functionDeclarations")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "params_json_schema")


def read_tools(raw: Any) -> tuple[ToolDefinition, ...]:
    """Read a definition, a list of them, or a record with `tools`. Raises `InputError` for anything else."""
    if isinstance(raw, Iterator):
        raw = list(raw)
    return tuple(_definitions(raw))


def _definitions(raw: Any) -> Iterator[ToolDefinition]:
    for given in several(raw):
        if isinstance(given, ToolDefinition):
            yield given
            continue
        if isinstance(given, str):
            yield ToolDefinition(given)
            continue
        outer = _tool_fields(given)
        tool = fields_of(first(outer, "function", "custom", "toolSpec")) if "name" not in outer else outer
        if (group := first(outer, *_GROUPS)) is not None:
            yield from _definitions(group)
        elif isinstance(tool.get("name"), str):
            schema = fields_of(decoded(first(tool, *_SCHEMAS)))
            schema = fields_of(schema.get("json")) or schema  # Bedrock
            yield ToolDefinition(tool["name"], str(tool.get("description") or ""), schema or None)
        elif outer.get("type") == "mcp":
            # Only the names are kept: an MCP server's entry also holds its credentials.
            allowed = outer.get("allowed_tools")
            yield from _definitions(fields_of(allowed).get("tool_names") if fields_of(allowed) else allowed)
        elif isinstance(outer.get("type"), str) and outer["type"] != "function":
            yield ToolDefinition(outer["type"].partition("_preview")[0])
        else:
            raise InputError(f"a tool definition needs a name; found {describe_shape(given)}")


def _tool_fields(tool: Any) -> Fields:
    if hasattr(tool, "to_json_schema_spec"):  # Agent Framework
        return fields_of(tool.to_json_schema_spec())
    if hasattr(tool, "tool_call_schema"):  # LangChain
        schema = tool.tool_call_schema
        parameters = schema if isinstance(schema, dict) else schema.model_json_schema()
        return {"name": tool.name, "description": tool.description, "parameters": parameters}
    return fields_of(getattr(tool, "tool_def", tool))  # Pydantic AI
