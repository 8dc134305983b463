"""Traces in each container and convention."""

import base64
import json

import pytest

from evalnest.model import InputError, Usage
from evalnest.transcripts import holds_spans, is_complete_trace, read_item, read_traces

TRACE = "ab" * 16
EPOCH = 1_750_000_000
CHAT = {"gen_ai.operation.name": "chat"}


def span(number, start, end, attributes, parent=None, **more):
    """A flat span. Times are seconds into the run."""
    return {
        "trace_id": TRACE,
        "span_id": f"{number:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "name": "span",
        "start_time": (EPOCH + start) * 10**9,
        "end_time": end and (EPOCH + end) * 10**9,
        "attributes": attributes,
        **more,
    }


def says(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
    }


def call(id, name="f"):
    return {"type": "tool_call", "id": id, "name": name, "arguments": {}}


def returns(id, text):
    return says("tool", {"type": "tool_call_response", "id": id, "response": text})


def chat(asked, *answer):
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1, "gen_ai.request.model": "m"}
    output = json.dumps([says("assistant", *answer)])
    return CHAT | usage | {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": output}


def tool(name="f", **facts):
    known = {f"gen_ai.tool.call.{key}": value for key, value in facts.items()}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **known}


def agent(name):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


HI = says("user", "Hi")
RUN = [
    span(1, 0, 9, agent("a") | {"gen_ai.usage.input_tokens": 20}),
    span(2, 1, 2, chat([HI], call("c")), 1),
    span(3, 3, 5, tool(id="c") | {"error.type": "Timeout"}, 1),
    span(4, 6, 7, chat([HI, says("assistant", call("c")), returns("c", "too slow")], "Sorry"), 1),
]


def typed(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(member) for member in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": typed(value)} for key, value in attributes.items()]


def otlp(spans, keys=("resourceSpans", "scopeSpans"), id=str.upper):
    written = [
        {
            "traceId": id(flat["trace_id"]),
            "spanId": id(flat["span_id"]),
            "parentSpanId": id(flat["parent_span_id"] or ""),
            "startTimeUnixNano": str(flat["start_time"]),
            "endTimeUnixNano": str(flat["end_time"]),
            "attributes": pairs(
                {k: json.loads(v) if "messages" in k else v for k, v in flat["attributes"].items()}
            ),
        }
        for flat in spans
    ]
    return {keys[0]: [{keys[1]: [{"spans": written}]}]}


def jaeger(spans):
    written = [
        {
            "traceID": flat["trace_id"],
            "spanID": flat["span_id"],
            "operationName": flat["name"],
            "references": [{"refType": "CHILD_OF", "spanID": flat["parent_span_id"]}],
            "startTime": flat["start_time"] // 1000,
            "duration": (flat["end_time"] - flat["start_time"]) // 1000,
            "tags": [{"key": key, "value": value} for key, value in flat["attributes"].items()],
        }
        for flat in spans
    ]
    return {"data": [{"traceID": TRACE, "spans": written}]}


@pytest.mark.parametrize(
    "documents",
    [
        [RUN],
        RUN[::-1] + RUN,
        [otlp(RUN)],
        [[otlp(RUN[:2]), otlp(RUN[2:])]],
        [otlp(RUN[2:]), {"resourceMetrics": []}, otlp(RUN[:2])],
        [
            otlp(
                RUN,
                ("batches", "instrumentationLibrarySpans"),
                lambda id: base64.b64encode(bytes.fromhex(id)).decode(),
            )
        ],
        [jaeger(RUN)],
    ],
    ids=["flat", "repeated", "otlp", "array", "lines", "tempo", "jaeger"],
)
def test_every_container_gives_the_same_item(documents):
    assert all(map(holds_spans, documents))
    (item,) = read_traces(documents)
    assert (item.id, item.query, item.response, len(item.messages)) == (TRACE, "Hi", "Sorry", 4)
    assert [(c.result, c.outcome, c.inferred, c.duration) for c in item.tool_calls] == [
        ("too slow", "error", False, 2)
    ]
    telemetry = item.telemetry
    assert (telemetry.latency, telemetry.usage, telemetry.model) == (9, Usage(20, 2), "m")
    assert (telemetry.trace_id, telemetry.span_id) == (TRACE, f"{1:016x}")


def test_each_trace_is_one_item_and_a_foreign_one_is_not_lost():
    other = span(1, 0, 1, {"http.method": "GET"}) | {"trace_id": "cd" * 16}
    run, foreign = read_traces([RUN[0], other, *RUN[1:]])
    assert run.response == "Sorry" and "GenAI" in foreign.unreadable
    with pytest.raises(InputError, match="found 2"):
        read_item([*RUN, other])


def test_a_row_that_only_names_its_span_is_no_span():
    assert not holds_spans({"trace_id": TRACE, "span_id": "01", "query": "Hi", "response": "Hello"})


@pytest.mark.parametrize(
    "attributes",
    [
        CHAT,
        CHAT | {"gen_ai.input.messages": '[{"role": "us', "gen_ai.output.messages": '[{"role": "assi'},
        {"openinference.span.kind": "LLM", "input.value": "__REDACTED__", "output.value": "__REDACTED__"},
    ],
    ids=["off", "cut short", "redacted"],
)
def test_a_trace_without_content_has_no_answer_and_no_call_record(attributes):
    item = read_item([span(1, 0, 1, attributes)])
    assert (item.query, item.response, item.tool_calls, item.telemetry.usage) == (None, None, None, None)


def test_an_earlier_text_never_stands_in_for_an_uncaptured_answer():
    assert (
        read_item([span(1, 0, 1, chat([HI], "Let me see", call("c"))), span(2, 2, 3, CHAT)]).response is None
    )


def test_tool_spans_alone_are_the_calls():
    failed = span(3, 2, 4, tool("g"), status={"code": 2, "message": "down"})
    item = read_item([span(1, 0, 1, CHAT), span(2, 2, 3, tool(result="done")), failed, span(4, 5, 6, CHAT)])
    calls = item.messages[1].calls
    assert [(c.name, c.arguments, c.outcome) for c in calls] == [("f", None, "ok"), ("g", None, "error")]
    assert (item.tool_calls, item.response) == (calls, None)


def test_repeated_words_and_reused_ids_are_not_merged_away():
    history, spans = [], []
    for turn in range(2):
        history.append(HI)
        spans.append(span(2 * turn + 1, 4 * turn, 4 * turn + 1, chat(history, call("c"))))
        history += [says("assistant", call("c")), returns("c", str(turn))]
        spans.append(span(2 * turn + 2, 4 * turn + 2, 4 * turn + 3, chat(history, "Done")))
        history.append(says("assistant", "Done"))
    for recorded in (spans, spans[-1:]):
        assert "|".join(message.text for message in read_item(recorded).messages) == "Hi||0|Done|Hi||1|Done"


def test_a_call_is_recovered_from_the_history_when_its_model_span_is_missing():
    (found,) = read_item([RUN[0], *RUN[2:]]).tool_calls
    assert (found.id, found.outcome, found.duration) == ("c", "error", 2)


def test_a_nested_agent_is_a_step_and_one_that_never_ended_is_unfinished():
    item = read_item(
        [
            span(1, 0, 9, agent("lead")),
            span(2, 1, 2, chat([HI], call("c", "ask")), 1),
            span(3, 3, 6, tool("ask", id="c", result="42"), 1),
            span(4, 3, None, agent("helper"), 3),
            span(5, 4, 5, chat([says("user", "Work it out")], "42"), 4),
            span(6, 7, 8, chat([HI, says("assistant", call("c", "ask")), returns("c", "42")], "It is 42"), 1),
        ]
    )
    steps = [(step.executor, step.query, step.finished) for step in item.workflow.steps]
    assert steps == [("lead", "Hi", True), ("helper", "Work it out", False)]
    assert (item.workflow.edges, item.response) == ((("lead", "helper"),), "It is 42")
    assert [message.text for message in item.messages if message.role == "user"] == ["Hi"]


def test_a_handoff_is_an_edge_and_the_history_that_it_passes_on_is_not_repeated():
    handoff = call("c", "transfer_to_sales")
    item = read_item(
        [
            span(1, 0, 3, agent("triage")),
            span(2, 1, 2, chat([says("system", "Sort"), HI], handoff), 1),
            span(3, 4, 7, agent("sales")),
            span(
                4,
                5,
                6,
                chat([says("system", "Sell"), HI, says("assistant", handoff), returns("c", "ok")], "Buy"),
                3,
            ),
        ]
    )
    assert item.workflow.edges == (("triage", "sales"),)
    assert [(m.text, m.author) for m in item.messages if m.role == "assistant"] == [
        ("", "triage"),
        ("Buy", "sales"),
    ]


def test_a_run_that_failed_is_an_error_but_a_retried_call_is_not():
    failed = span(2, 1, 2, CHAT | {"error.type": "RateLimit"}, 1)
    retried = read_item([span(1, 0, 5, agent("a")), failed, span(3, 3, 4, chat([HI], "Hello"), 1)])
    assert (retried.error, retried.response, retried.telemetry.usage) == (None, "Hello", Usage(10, 1))
    assert read_item([span(1, 0, 5, agent("a") | {"error.type": "KeyError"}), failed]).error == "KeyError"


def test_a_run_that_ended_on_its_models_outage_is_not_the_agents_failure():
    root = span(1, 0, 5, agent("a") | {"error.type": "RateLimit"})
    spans = [root, span(2, 1, 2, CHAT | {"error.type": "RateLimit"}, 1)]
    item = read_item(spans)
    assert (item.error, item.unreadable) == (None, "the agent's model is unavailable")
    assert is_complete_trace(spans)
    # The model answered, so this limit was met by something of the agent's own.
    assert read_item([root, span(2, 1, 2, chat([HI], "Hello"), 1)]).error == "RateLimit"


def test_a_side_call_after_the_answer_is_not_the_answer():
    root = {"openinference.span.kind": "CHAIN", "input.value": "Hi", "output.value": "Hello"}
    title = chat([says("user", "Give this chat a title")], "A greeting")
    item = read_item([span(1, 0, 5, root), span(2, 1, 2, chat([HI], "Hello"), 1), span(3, 3, 4, title, 1)])
    assert (item.query, item.response) == ("Hi", "Hello")


def event(name, attributes):
    return {"name": name, "attributes": attributes}


def log(name, body):
    record = {"traceId": TRACE, "spanId": f"{1:016x}", "eventName": name, "body": typed(body)}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def model_span(attributes, *events):
    return span(1, 0, 1, attributes, events=list(events))


@pytest.mark.parametrize(
    "documents",
    [
        [model_span(CHAT, event("gen_ai.client.inference.operation.details", chat([HI], "Hello")))],
        [
            model_span(
                CHAT,
                event("gen_ai.user.message", {"content": "Hi"}),
                event("gen_ai.choice", {"message": '{"content": "Hello"}'}),
            )
        ],
        [
            log("gen_ai.user.message", {"content": "Hi"}),
            model_span(CHAT),
            log("gen_ai.choice", {"message": {"content": "Hello"}}),
        ],
        [
            model_span(
                {
                    "gen_ai.prompt.0.role": "user",
                    "gen_ai.prompt.0.content": "Hi",
                    "gen_ai.completion.0.content": "Hello",
                }
            )
        ],
        [model_span(chat([HI], "Hello") | agent("hosted"))],
        [
            model_span(
                {
                    "openinference": {"span": {"kind": "LLM"}},
                    "llm": {
                        "input_messages": [{"message": {"role": "user", "content": "Hi"}}],
                        "output_messages": [{"message.role": "assistant", "message.content": "Hello"}],
                    },
                }
            )
        ],
        [
            model_span(
                {
                    "gen_ai.request.model": "m",
                    "gcp.vertex.agent.llm_request": json.dumps(
                        {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
                    ),
                    "gcp.vertex.agent.llm_response": json.dumps(
                        {"content": {"role": "model", "parts": [{"text": "Hello"}]}}
                    ),
                }
            )
        ],
    ],
    ids=["details event", "older events", "log records", "indexed", "agent only", "nested", "adk"],
)
def test_content_is_found_wherever_a_convention_puts_it(documents):
    (item,) = read_traces(documents)
    assert [(message.role, message.text) for message in item.messages] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]


def test_flattened_messages_are_in_numeric_order():
    attributes = {f"llm.input_messages.{n}.message.content": str(n) for n in sorted(range(12), key=str)}
    item = read_item([span(1, 0, 1, {"openinference.span.kind": "LLM", **attributes})])
    assert [message.text for message in item.messages] == [*map(str, range(12)), None]


def test_spans_nested_very_deep_or_in_a_loop_are_read():
    chain = [span(number, 0, 9, {}, number + 1) for number in range(2, 3000)]
    spans = [span(1, 1, 2, chat([HI], "Hello"), 2), *chain]
    assert read_item(spans).response == read_item([*spans, span(3000, 0, 9, {}, 2)]).response == "Hello"
