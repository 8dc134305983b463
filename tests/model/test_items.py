"""An item is checked when it is built, never changes, and can be stored and read back."""

import copy
import datetime
import json
import pickle
from pathlib import Path

import pytest
from attrs import evolve

from evalnest import Case, ExpectedCall, Item, Message, Reply, Score, ToolCall, ToolDefinition, UsageError
from evalnest.metrics.judged.evidence import render
from evalnest.metrics.judged.rubrics import Input
from evalnest.model import Step, Telemetry, Usage, Workflow
from evalnest.model.codec import from_data, from_json, to_json
from evalnest.model.errors import describe
from evalnest.model.frozen import MAX_DEPTH, freeze, thaw
from evalnest.model.matchers import matches, predicate

RELEASED = json.loads((Path(__file__).parent / "released_items.json").read_text())
SECRET = "4111"


def nested(levels):
    data = {}
    for _ in range(levels - 1):
        data = {"in": data}
    return data


def cycle():
    data = {}
    data["left"] = data["right"] = data
    return data


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (lambda: Item(workflow={"steps": []}), "workflow"),
        (lambda: Item(telemetry={"latency": 1}), "telemetry"),
        (lambda: Item(context=[1]), "context"),
        (lambda: Item(tags=3), "tags"),
        (lambda: Item(id=["a"]), "id"),
        (lambda: Item(error=ValueError()), "error"),
        (lambda: Item(repetition="first"), "repetition"),
        (lambda: Item(calls_recorded="no"), "calls_recorded"),
        (lambda: Item(messages="hello"), "messages"),
        (lambda: Item(messages=[Message("user"), 3]), "messages"),
        (lambda: Item(messages=[Message("user")], start=2), "start"),
        (lambda: Item(tool_calls=[{"name": "f"}]), "tool_calls"),
        (lambda: Item(tools=[ToolDefinition("f"), 3]), "tools"),
        (lambda: Item(response=cycle()), "response"),
        (lambda: Item(metadata=[1]), "metadata"),
        (lambda: Item(metadata=cycle()), "metadata"),
        (lambda: Item(metadata={"n": 10**5000}), "metadata"),
        (lambda: Item(metadata={"more": freeze(nested(MAX_DEPTH))}), "metadata"),
        (lambda: Case(None), "query"),
        (lambda: Case("q", followups=[None]), "followups"),
        (lambda: Reply("a", workflow=[]), "workflow"),
        (lambda: Message("developer"), "Message.role"),
        (lambda: Message("user", ["a"]), "Message.text"),
        (lambda: Message("assistant", calls=["f"]), "Message.calls"),
        (lambda: ToolCall("f", outcome="success"), "ToolCall.outcome"),
        (lambda: ToolDefinition("f", parameters="{}"), "ToolDefinition.parameters"),
        (lambda: ExpectedCall(None), "ExpectedCall.name"),
        (lambda: Telemetry(latency=datetime.timedelta(seconds=1)), "Telemetry.latency"),
        (lambda: Usage("many"), "Usage.input_tokens"),
        (lambda: Step("a", messages=[{}]), "Step.messages"),
        (lambda: Workflow([], edges=["ab"]), "Workflow.edges"),
        (lambda: Score(1, evidence=["text"]), "Score.evidence"),
        (lambda: Score(1, verdict="good"), "Score.verdict"),
    ],
)
def test_a_bad_field_is_refused_by_name(build, field):
    with pytest.raises(UsageError, match=field):
        build()


def test_neither_the_builder_nor_a_reader_can_change_an_item():
    given = {"seats": [{"row": 1}]}
    built = Item(metadata=given, tool_calls=[ToolCall("f", given)], tools=[ToolDefinition("f", "", given)])
    given["seats"][0]["row"] = 2
    for item in (built, copy.deepcopy(built), pickle.loads(pickle.dumps(built))):
        for data in (item.metadata, item.tool_calls[0].arguments, item.tools[0].parameters):
            assert isinstance(data, dict) and data == {"seats": [{"row": 1}]} == json.loads(json.dumps(data))
            for change in (data.clear, data["seats"].pop, data["seats"][0].popitem):
                with pytest.raises(TypeError, match="read-only"):
                    change()


@pytest.mark.parametrize("copier", [thaw, copy.copy, copy.deepcopy, lambda data: data.copy()])
def test_copies_of_frozen_data_are_plain(copier):
    data = freeze({"seats": [1]})
    plain = copier(data)
    plain["seats"].append(2)
    assert type(plain) is dict and data == {"seats": [1]} and freeze(data) is data


def test_a_predicate_survives_freezing_and_pickling():
    call = pickle.loads(pickle.dumps(ExpectedCall("f", {"to": [predicate(str.isupper)]})))
    assert matches(call.arguments, {"to": ["OSL"]}) and not matches(thaw(call.arguments), {"to": ["osl"]})


def test_what_is_accepted_is_stored_and_read_back():
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    deep = Item(response="\ud83d", metadata=nested(MAX_DEPTH), tool_calls=[ToolCall("f", nested(MAX_DEPTH))])
    assert from_json(to_json(deep), Item) == deep == pickle.loads(pickle.dumps(deep))
    odd = Item(metadata={1: float("inf"), "day": datetime.date(2026, 1, 2), "set": {1}, "own": Unprintable()})
    stored = {"1": float("inf"), "day": "2026-01-02", "set": [1], "own": "<Unprintable>"}
    assert from_json(to_json(odd), Item).metadata == stored


def test_messages_may_mix_objects_and_dicts():
    item = Item(messages=[Message("user", "q"), {"role": "assistant", "content": "a"}])
    assert (item.query, item.response) == ("q", "a")


@pytest.mark.parametrize("with_messages", [True, False])
@pytest.mark.parametrize("new", ["****", ""])
def test_a_changed_query_or_response_leaves_no_copy(with_messages, new):
    answer = Message("assistant", f"it is {SECRET}")
    workflow = Workflow([Step("writer", f"{SECRET}?", [answer])])
    said = {"messages": [Message("user", f"{SECRET}?"), answer]} if with_messages else {}
    item = Item(query=f"{SECRET}?", response=answer.text, workflow=workflow, **said)
    changed = evolve(item, query="card?", response=new)
    assert (changed.query, changed.response) == ("card?", new)
    assert SECRET.encode() not in pickle.dumps(changed)


def test_changed_messages_or_calls_leave_no_copy():
    item = Item(query="q", response=SECRET, tool_calls=[ToolCall("f", {"card": SECRET}, result=SECRET)])
    for changed in (
        evolve(item, messages=[Message("user", "q"), Message("assistant", "a")]),
        evolve(item, response="a", tool_calls=[ToolCall("f", {}, result="ok")]),
        evolve(item, response="a", tool_calls=[]),
    ):
        assert changed.response == "a" and SECRET.encode() not in pickle.dumps(changed)


def test_the_cut_follows_the_query_when_a_message_is_removed():
    item = Item(messages=[Message("system", "s"), Message("user", "q"), Message("assistant", "a")])
    assert evolve(item, messages=item.messages[1:]).response == "a"


@pytest.mark.parametrize("stored", RELEASED["accepted"])
def test_a_released_item_shows_a_judge_the_same_evidence(stored):
    item = from_data(stored["item"], Item)
    assert (item.query, item.response) == (stored["item"]["query"], stored["item"]["response"])
    assert render(item, set(Input)) == stored["evidence"]
    assert from_json(to_json(item), Item) == item


@pytest.mark.parametrize("stored", RELEASED["refused"])
def test_a_released_item_with_an_invalid_field_opens_with_nothing_lost(stored):
    item = from_data(stored, Item)
    ((name, text),) = item.metadata["invalid_fields"].items()
    assert item.response == "x" and json.loads(text) == stored[name]


def test_an_exception_that_cannot_be_printed_is_described_by_its_type():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe(Unprintable()) == "Unprintable"


def test_a_response_follows_the_question_that_the_messages_end_on():
    asked = [Message("user", "q"), Message("assistant", "a"), Message("user", "q2")]
    assert [message.text for message in Item(messages=asked, response="r").messages] == ["q", "a", "q2", "r"]
