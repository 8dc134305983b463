"""What particular producers write. Each form is cut down from that producer's own output."""

import json

import pytest

from evalnest.transcripts import read_item, read_traces

USER, ANSWER = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Sorry"}
ARGUMENTS = {"city": "Atlantis"}
CALL = {"toolCallId": "c", "toolName": "f"}
CHAT = {"gen_ai.operation.name": "chat"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"}
RAN = TOOL | {"gen_ai.tool.call.arguments": json.dumps(ARGUMENTS), "error.type": "ValueError"}


def trace(*spans):
    """Each is its attributes, then any other fields. They run one after another."""
    return [
        {"trace_id": "t", "span_id": f"s{n}", "name": "span", "start_time": n, "end_time": n + 1}
        | {"attributes": attributes}
        | dict(*more)
        for n, (attributes, *more) in enumerate(spans, 1)
    ]


def said(role, **part):
    return {"role": role, "parts": [part]}


def chat(asked, answer):
    return CHAT | {"gen_ai.input.messages": asked, "gen_ai.output.messages": [answer]}


def calling(id):
    return said("assistant", type="tool_call", id=id, name="f", arguments=ARGUMENTS)


def adk(asked, answer, logged):
    facts = {
        "gcp.vertex.agent.llm_request": json.dumps({"contents": [asked]}),
        "gcp.vertex.agent.llm_response": json.dumps({"content": answer}),
    }
    events = [
        {"name": name, "attributes": {"content": content if logged else "<elided>"}}
        for name, content in (("gen_ai.user.message", asked), ("gen_ai.choice", answer))
    ]
    return CHAT | ({} if logged else facts), {"events": events}


def adk_run(logged):
    asked, call = said("user", text="Hi"), said("model", function_call={"name": "f", "args": ARGUMENTS})
    return trace(adk(asked, call, logged), [RAN], adk(asked, said("model", text="Sorry"), logged))


VERCEL = {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": json.dumps([USER])}
FAILED = said("user", type="tool_call_response", id="f_0", response={"error": "no"})
SENTENCE = "An error occurred while invoking the function f: no"
FORMS = {
    "vercel messages": [
        USER,
        {"role": "assistant", "content": [{"type": "tool-call", **CALL, "input": ARGUMENTS}]},
        {
            "role": "tool",
            "content": [{"type": "tool-result", **CALL, "output": {"type": "error-text", "value": "no"}}],
        },
        ANSWER,
    ],
    "vercel chat": [
        USER,
        said("assistant", type="tool-f", toolCallId="c", state="output-error", input=ARGUMENTS),
        ANSWER,
    ],
    "vercel spans": trace(
        [VERCEL | {"ai.response.toolCalls": json.dumps([CALL | {"input": json.dumps(ARGUMENTS)}])}],
        [{"ai.operationId": "ai.toolCall", "ai.toolCall.name": "f", "ai.toolCall.id": "c"}, {"status": 2}],
        [VERCEL | {"ai.response.text": "Sorry"}],
    ),
    "camel case": [
        USER,
        {"role": "assistant", "content": "", "toolCalls": [{"id": "c", "name": "f", "args": ARGUMENTS}]},
        {"role": "tool", "toolCallId": "c", "content": "no", "isError": True},
        ANSWER,
    ],
    "agents sdk in javascript": [
        USER,
        {"type": "function_call", "callId": "c", "name": "f", "arguments": ARGUMENTS},
        {"type": "function_call_result", "callId": "c", "output": {"type": "text", "text": "Error: no"}},
        ANSWER,
    ],
    "semantic kernel": [
        {"role": role, "items": [item]}
        for role, item in [
            ("user", {"content_type": "text", "text": "Hi"}),
            ("assistant", {"content_type": "function_call", "id": "c", "name": "f", "arguments": ARGUMENTS}),
            ("tool", {"content_type": "function_result", "id": "c", "result": SENTENCE}),
            ("assistant", {"content_type": "text", "text": "Sorry"}),
        ]
    ],
    "sharegpt": {
        "conversations": [
            {"from": "human", "value": "Hi"},
            {"from": "function_call", "value": json.dumps({"name": "f", "arguments": ARGUMENTS})},
            {"from": "observation", "value": "Error: no"},
            {"from": "gpt", "value": "Sorry"},
        ]
    },
    "adk with elided events": adk_run(logged=False),
    "adk with full events": adk_run(logged=True),
    "run with an id of its own": trace(
        [chat([USER], calling("f_0"))], [RAN | {"gen_ai.tool.call.id": "adk-1"}], [chat([USER], ANSWER)]
    ),
    "result with another id": trace(
        [chat([USER], calling("f_1"))], [chat([USER, calling("f_1"), FAILED], ANSWER)]
    ),
    "run inside a summing span": trace(
        [chat([USER], calling("c"))],
        [TOOL | {"gen_ai.tool.name": "(merged tools)"}],
        [RAN, {"parent_id": "s2"}],
        [chat([USER], ANSWER)],
    ),
    "handoff note": trace(
        [chat([USER], calling("c"))],
        [RAN],
        [{"openinference.span.kind": "TOOL"}, {"name": "handoff to billing"}],
        [chat([USER], ANSWER)],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_failed_call_is_one_failed_call(form):
    item = read_item(FORMS[form])
    assert (item.query, item.response) == ("Hi", "Sorry")
    assert [(call.name, call.arguments, call.outcome) for call in item.tool_calls] == [
        ("f", ARGUMENTS, "error")
    ]


def test_parallel_runs_that_start_out_of_order_keep_their_own_outcomes():
    run = {"openinference.span.kind": "TOOL", "tool.name": "f"}
    both = {"role": "assistant", "parts": calling("a")["parts"] + calling("b")["parts"]}
    good = run | {"output.value": json.dumps({"content": "sunny", "tool_call_id": "a"})}
    item = read_item(trace([chat([USER], both)], [run, {"status": 2}], [good]))
    assert [call.outcome for call in item.tool_calls] == ["ok", "error"]


def test_adk_without_content_is_not_a_call_without_arguments():
    hidden = {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"}
    (call,) = read_item(trace([TOOL | hidden])).tool_calls
    assert (call.arguments, call.outcome) == (None, "unknown")


def test_steps_retold_as_text_do_not_spoil_a_trace():
    facts = {"openinference.span.kind": "LLM"}
    for n, role in enumerate(["user", "tool-call", "tool-response"]):
        facts[f"llm.input_messages.{n}.message"] = {"role": role, "content": role}
    assert read_item(trace([facts])).query == "user"


def test_creating_an_agent_is_no_run():
    assert list(read_traces(trace([{"gen_ai.operation.name": "create_agent"}]))) == []


@pytest.mark.parametrize("record", [[USER], {"body": {"messages": [USER]}}])
def test_a_prompt_alone_is_not_an_empty_answer(record):
    item = read_item(record)
    assert (item.response, item.tool_calls) == (None, None)


@pytest.mark.parametrize(
    "record",
    [{"input": [USER], "output": "Sorry"}, [USER, {"role": "tool", "content": "Error: no"}, ANSWER]],
)
def test_a_record_that_hides_its_calls_does_not_say_that_there_were_none(record):
    item = read_item(record)
    assert (item.response, item.tool_calls) == ("Sorry", None)
