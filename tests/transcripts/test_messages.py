"""The rules of message formats, and the records that hold them."""

import json

import pytest

from evalnest.model import InputError, Item, Message, ToolCall, ToolDefinition, Usage, UsageError
from evalnest.transcripts import is_message, is_transcript, read_item, read_messages, read_tools, to_chat

USER = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}


def calling(*calls):
    """An assistant message, from (id, name, arguments)."""
    written = [{"id": id, "function": {"name": name, "arguments": given}} for id, name, given in calls]
    return {"role": "assistant", "content": None, "tool_calls": written}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def calls_of(*messages):
    return read_item([USER, *messages]).tool_calls


def test_what_is_read_is_the_ordinary_frozen_model():
    call = ToolCall("f", {}, "a", "done", "ok")
    messages = read_messages([calling(("a", "f", "{}")), result("a", "done")])
    assert messages == (Message("assistant", calls=(call,)), Message("tool", "done", call_id="a", author="f"))
    assert read_messages(messages) == messages
    with pytest.raises(AttributeError):
        messages[0].text = "changed"


def test_a_reused_id_pairs_with_the_oldest_open_call():
    calls = calls_of(calling(("a", "f", ""), ("a", "g", "")), result("a", "1"), result("a", "2"))
    assert [(call.name, call.result) for call in calls] == [("f", "1"), ("g", "2")]


def test_legacy_calls_pair_by_name_then_order():
    asks = [{"role": "assistant", "function_call": {"name": name, "arguments": "{}"}} for name in "fgg"]
    answers = [{"role": "function", "name": name, "content": str(n)} for n, name in enumerate("gfg")]
    assert [call.result for call in calls_of(*asks, *answers)] == ["1", "0", "2"]


def test_unanswered_calls_and_orphan_results_are_kept():
    item = read_item([USER, calling(("a", "f", "{}")), result("b", "stray")])
    assert (item.tool_calls[0].result, item.tool_calls[0].outcome) == (None, "unknown")
    assert item.messages[-1] == Message("tool", "stray", call_id="b")


@pytest.mark.parametrize(
    ("given", "read"),
    [(' {"a": 1}\n', {"a": 1}), ({"a": 1}, {"a": 1}), ("", {}), (None, {})]
    + [(broken, broken) for broken in ('{"a": ', '{"a": 1}{"a": 2}', "[1]", "[" * 5000)],
    ids=lambda value: str(value)[:12],
)
def test_arguments_are_an_object_or_stay_as_text(given, read):
    assert calls_of(calling(("a", "f", given)))[0].arguments == read


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Error: no seats", "error"),
        ("\nTraceback (most recent call last):", "error"),
        ('{"error": {"code": 5}}', "error"),
        ("{'error': 'no seats'}", "error"),
        ('{"content": [], "isError": true}', "error"),
        ("An error occurred while running the tool.", "error"),
        ("Tool 'book' timed out after 5 seconds.", "error"),
        ("No seats.\n\nFix the errors and try again.", "error"),
        ("Tool execution was not approved.", "not_run"),
        ("", "ok"),
        ("Errors: 0", "ok"),
        ("Error-free run", "ok"),
        ("No Error found", "ok"),
        ('{"error": null}', "ok"),
        ("{'error': None}", "ok"),
        ('{"log": {"error": "old"}}', "ok"),
        (None, "unknown"),
    ],
)
def test_an_unflagged_error_is_inferred_from_its_shape(text, outcome):
    (call,) = calls_of(calling(("a", "f", "{}")), result("a", text))
    assert (call.outcome, call.inferred) == (outcome, outcome == "error")


@pytest.mark.parametrize(
    "message",
    [
        {"content": "<think>hm</think>\nHello"},
        {"content": "hm</think>Hello"},
        {"content": "Hello", "reasoning_content": "hm"},
        {"content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Hello"}]},
    ],
)
def test_reasoning_is_never_the_answer(message):
    item = read_item([USER, {"role": "assistant", **message}])
    assert (item.response, item.messages[1].reasoning) == ("Hello", "hm")


def test_a_refusal_is_the_answer_and_uncaptured_content_is_none():
    assert read_item([USER, {"role": "assistant", "content": None, "refusal": "No."}]).response == "No."
    assert read_item([USER, ANSWER, {"role": "assistant"}]).response is None


def test_unknown_parts_and_items_are_kept():
    part, future = {"type": "hologram", "data": [1]}, {"type": "telepathy", "id": "t"}
    messages = read_messages([{"role": "user", "content": [{"type": "text", "text": "Hi"}, part]}, future])
    assert [(message.text, message.extras) for message in messages] == [("Hi", (part,)), ("", (future,))]


def test_responses_items_pair_on_call_id_and_hosted_calls_hold_their_result():
    fake = {"id": "__fake_id__"}
    item = read_item(
        [
            USER,
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}", **fake},
            {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "free text", **fake},
            {"type": "custom_tool_call_output", "call_id": "b", "output": "Error: no", "status": "completed"},
            {"type": "function_call_output", "output": [{"type": "input_text", "text": "yes"}], **fake},
            {"type": "mcp_approval_request", "id": "r", "name": "h", "arguments": "{}"},
            {"type": "mcp_call", "id": "m", "name": "h", "arguments": "{}", "error": "refused"},
            {"type": "file_search_call", "id": "s", "queries": ["q"], "status": "completed"},
        ]
    )
    assert [(call.name, call.arguments, call.result, call.outcome) for call in item.tool_calls] == [
        ("f", {}, "yes", "ok"),
        ("g", "free text", "Error: no", "error"),
        ("h", {}, "refused", "error"),
        ("file_search", {"queries": ["q"]}, None, "ok"),
    ]
    assert len(item.messages[1].calls) == 2


def test_history_that_the_provider_kept_leaves_calls_unrecorded():
    output = {"type": "function_call_output", "call_id": "a", "output": "done"}
    assert read_item([USER, {"type": "item_reference", "id": "fc_1"}, ANSWER]).tool_calls is None
    assert read_item({"input": [output], "previous_response_id": "r", "output": [ANSWER]}).tool_calls is None
    assert read_item({"input": [USER], "previous_response_id": "r", "output": [ANSWER]}).tool_calls == ()


def test_anthropic_server_tools_fail_by_the_type_of_their_result():
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    content = [
        {"type": "text", "text": "Searching."},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": failure},
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "down."},
    ]
    item = read_item([USER, {"role": "assistant", "content": content}], format="anthropic")
    assert (item.response, item.tool_calls[0].outcome, item.tool_calls[0].inferred) == (
        "It is down.",
        "error",
        False,
    )


def test_a_langchain_call_counts_once_and_an_invalid_one_counts():
    message = {
        "type": "AIMessageChunk",
        "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}],
        "tool_calls": [{"id": "a", "name": "f", "args": {}}],
        "invalid_tool_calls": [{"id": None, "name": None, "args": "{oops"}],
        "additional_kwargs": {"tool_calls": calling(("a", "f", "{}"))["tool_calls"]},
    }
    calls = calls_of(message, {"type": "remove", "id": "x"})
    assert [(call.name, call.arguments) for call in calls] == [("f", {}), ("", "{oops")]


def test_a_serialised_constructor_is_only_data():
    with pytest.raises(InputError, match="lc, type, id, kwargs"):
        read_item([{"lc": 1, "type": "constructor", "id": ["os", "system"], "kwargs": {"command": "exit"}}])


def test_agent_framework_reads_dotnet_and_counts_an_approved_call_once():
    call = {"$type": "functionCall", "callId": "a", "name": "f"}
    approval = {"type": "function_approval_request", "function_call": call}
    calls = calls_of(
        {"role": {"value": "assistant"}, "contents": [approval, call]},
        {"role": "tool", "contents": [{"$type": "functionResult", "callId": "a", "exception": ""}]},
    )
    assert [(call.name, call.arguments, call.outcome) for call in calls] == [("f", {}, "error")]


@pytest.mark.parametrize(
    ("part", "outcome"),
    [
        ({"part_kind": "retry-prompt", "tool_name": "f"}, "error"),
        ({"part_kind": "tool-return", "tool_name": "f", "outcome": "denied"}, "not_run"),
        ({"part_kind": "retry-prompt", "tool_name": None}, "unknown"),
    ],
)
def test_pydantic_ai_feedback_is_no_user_turn(part, outcome):
    call = {"part_kind": "tool-call", "tool_name": "f", "args": None, "tool_call_id": "a"}
    feedback = {"kind": "request", "parts": [{"content": "no", "tool_call_id": "a", **part}]}
    item = read_item([USER, {"kind": "response", "parts": [call]}, feedback])
    assert item.tool_calls[0].outcome == outcome
    assert [message.role for message in item.messages].count("user") == 1


COMPLETION = {"choices": [{"message": ANSWER}, {"message": {"role": "assistant", "content": "Or this"}}]}


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "messages": [USER, ANSWER]},
        {"conversation": {"messages": [USER, ANSWER]}},
        {"messages": [("human", "Hi"), {"role": "Assistant", "content": "Hello"}]},
        {"messages": [USER], **COMPLETION},
        {"messages": [USER], "response": "Hello"},
        {"messages": [USER, ANSWER], "response": "Hello"},
        {"request": {"messages": [USER]}, "response": COMPLETION},
        {"request": {"body": json.dumps({"messages": [USER]})}, "response": {"body": COMPLETION}},
        {"request": {"input": "Hi"}, "response": {"object": "response", "output": [ANSWER]}},
        {"input": "Hi", "output": [ANSWER]},
        {"input": [USER], "output": ANSWER},
        {"inputs": {"messages": [USER]}, "outputs": {"messages": [USER, ANSWER]}},
    ],
)
def test_records_and_logged_exchanges_give_the_same_conversation(record):
    assert is_transcript(record)
    assert read_messages(record) == (Message("user", "Hi"), Message("assistant", "Hello"))


def test_what_is_stored_beside_the_messages_carries_over_and_the_caller_wins():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    record = {
        "request": {
            "system": [{"type": "text", "text": "Be kind"}],
            "messages": [USER],
            "tools": [{"name": "f"}],
        },
        "response": {"type": "message", **ANSWER, "model": "m", "usage": usage | {"output_tokens": 4}},
    }
    item = read_item(record, id="a")
    assert (item.id, item.messages[0], item.tools) == (
        "a",
        Message("system", "Be kind"),
        (ToolDefinition("f"),),
    )
    assert (item.telemetry.usage, item.telemetry.model) == (Usage(321, 4), "m")
    assert Item.from_messages(record, tools=[{"name": "g"}]).tools == (ToolDefinition("g"),)


def test_a_logged_failure_is_no_empty_answer():
    item = read_item(
        {"request": {"messages": [USER]}, "response": {"choices": None, "error": {"message": "busy"}}}
    )
    assert (item.error, item.response) == ("busy", None)
    assert read_item({"request": {"messages": [USER]}, "response": None}).response is None


@pytest.mark.parametrize(
    ("logged", "outage"),
    [
        ({"response": {"status_code": 429, "body": {"error": {"message": "Slow down"}}}}, True),
        ({"response": {"type": "error", "error": {"type": "overloaded_error", "message": "Later"}}}, True),
        ({"response": {"error": {"code": "insufficient_quota", "message": "Pay"}}}, True),
        ({"response": {"status_code": 400, "body": {"error": {"message": "Too many tokens"}}}}, False),
        ({"error": "the booking tool is unavailable"}, False),
    ],
)
def test_a_logged_outage_of_the_model_is_not_the_agents_failure(logged, outage):
    item = read_item({"request": {"messages": [USER]}, **logged})
    assert (item.unreadable is not None, item.error is None) == (outage, outage)


def test_an_answer_in_json_stays_the_answer():
    item = read_item({"messages": [USER], "response": '{"error": "unknown city"}'})
    assert (item.error, item.response) == (None, '{"error": "unknown city"}')


def test_a_response_of_an_unknown_shape_is_refused_and_not_dropped():
    with pytest.raises(InputError, match=r"response.*generations"):
        read_item({"request": {"messages": [USER]}, "response": {"generations": ["Hello"]}})


@pytest.mark.parametrize(
    "other", [{"input": "Hi", "output": "Hello"}, {"type": "math"}, [], ["Hi"], "Hi", None]
)
def test_other_data_is_no_transcript(other):
    assert not is_transcript(other) and not is_message(other)


def test_an_unrecognised_shape_names_its_fields_and_the_fix():
    with pytest.raises(InputError, match=r"task_id, traj.*Pass the list of messages"):
        read_item({"task_id": 1, "traj": [USER]})
    with pytest.raises(InputError, match=r"message 2.*speaker, words"):
        read_item([USER, {"speaker": "bot", "words": "Hello"}])
    with pytest.raises(InputError, match=r"message 2.*'critic'"):
        read_item([USER, {"role": "critic", "content": "Hm"}])


def test_a_named_format_is_held_to():
    with pytest.raises(InputError, match="langchain format"):
        read_item([USER], format="langchain")
    with pytest.raises(UsageError, match=r"use one of.*chat"):
        read_item([USER], format="chatt")


def test_tool_definitions_read_alike_and_leave_credentials_behind():
    schema = {"type": "object"}
    forms = [
        {"type": "function", "function": {"name": "f", "parameters": schema}},
        {"type": "function", "name": "f", "description": None, "parameters": schema},
        {"name": "f", "input_schema": schema},
        {"tools": [{"name": "f", "inputSchema": schema}]},
        {"toolSpec": {"name": "f", "inputSchema": {"json": schema}}},
    ]
    assert read_tools(forms) == (ToolDefinition("f", "", schema),) * 5
    server = {"type": "mcp", "allowed_tools": ["g"], "headers": {"authorization": "secret"}}
    assert read_tools([server, {"type": "web_search"}]) == (ToolDefinition("g"), ToolDefinition("web_search"))
    with pytest.raises(InputError, match="needs a name"):
        read_tools([{"description": "nameless"}])


def test_history_is_written_as_the_api_wants_it():
    calls = (ToolCall("f", {"a": "é"}, result="1"), ToolCall("g", "{oops", "b"))
    _, asked, *results = to_chat(
        [Message("user", "Hi"), Message("assistant", calls=calls), Message("tool", "2", call_id="b")]
    )
    assert [call["function"]["arguments"] for call in asked["tool_calls"]] == ['{"a": "é"}', "{oops"]
    assert results == [result(call["id"], text) for call, text in zip(asked["tool_calls"], "12", strict=True)]
