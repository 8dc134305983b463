"""Messages of the OpenTelemetry GenAI conventions: a role and typed parts."""

from evalnest.transcripts.builder import TranscriptBuilder, read_arguments, role_of
from evalnest.transcripts.coerce import Fields, fields_of, first, several
from evalnest.transcripts.formats.content import flagged_outcome, or_error, read_content, result_content
from evalnest.transcripts.formats.pydantic_ai import is_output_tool, read_answer


def claims(message: Fields) -> bool:
    return "role" in message and "parts" in message and "content" not in message


def read(builder: TranscriptBuilder, message: Fields) -> None:
    role = role_of(message["role"])
    draft = builder.begin(role, message.get("name"), keep_empty=role != "tool")
    for given in several(message["parts"]):
        part = fields_of(given)
        kind = part.get("type")
        if kind in ("text", "refusal"):
            # With content capture off, a part keeps its type and loses its content.
            builder.text(first(part, "content", "text"))
        elif kind in ("reasoning", "thinking"):
            builder.reasoning(first(part, "content", "text"))
        elif kind in ("tool_call", "server_tool_call"):
            _read_call(builder, part)
        elif kind in ("tool_call_response", "server_tool_call_response"):
            draft.keep_empty = False
            if not is_output_tool(part.get("name")):
                text, extras = result_content(first(part, "response", "result", "server_tool_call_response"))
                builder.result(
                    part.get("id"), or_error(text, part), part.get("name"), flagged_outcome(part), extras
                )
        else:
            read_content(builder, [given])


def _read_call(builder: TranscriptBuilder, part: Fields) -> None:
    arguments = first(part, "arguments", "server_tool_call")
    if is_output_tool(part.get("name")):
        read_answer(builder, arguments)
    else:
        captured = read_arguments(arguments) if arguments is not None or "arguments" in part else None
        builder.current.calls.append(builder.open_call(part.get("name"), captured, part.get("id")))
