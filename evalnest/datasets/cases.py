"""A record or a recorded run as a case, and a case as the item that no agent has answered yet."""

from typing import Any

from attrs import evolve

from evalnest.datasets.case_keys import refuse_near_misses
from evalnest.datasets.columns import Columns
from evalnest.datasets.hints import missing_field
from evalnest.datasets.records import split_record
from evalnest.datasets.type_inference import infer_types
from evalnest.datasets.unused import is_score
from evalnest.model import Case, InputError, Item, Message
from evalnest.model.codec import from_data
from evalnest.model.item import CASE_FOLLOWUPS, CASE_METRICS
from evalnest.transcripts import is_transcript, read_item, read_messages

EXACT_MESSAGES = "evalnest_messages"
"""The key for a history that Chat Completions cannot express, such as one with an error flag."""
EXACT_INPUT = "evalnest_input"
"""The key for a structured query that would be taken for messages."""

_SHARED = (
    *("context", "expected_output", "references", "expected_calls", "expected_state"),
    *("tools", "tags", "goal", "persona", "approvals", "faults"),
)


def read_case(record: Any, columns: Columns, *, untyped: bool, origin: str) -> Case:
    """Raises `InputError`. The case has an id only if the record gave one."""
    if isinstance(record, str):
        return Case(str(record), origin=origin)
    if not isinstance(record, dict):
        return Case(**user_turns(infer_types(record, transcript=True), prompt=False), origin=origin)
    fields, rest = split_record(record, layout := columns.layout(tuple(record)), untyped)
    refuse_near_misses(rest, fields)
    fields |= {"metadata": rest | fields.get("metadata", {}), "origin": origin}
    if (case := fields.pop("case", None)) is not None and fields.setdefault("id", case) != case:
        fields["metadata"]["case"] = case
    if "history" in fields:
        fields["history"] = _read_history(fields["history"])
    messages, query = fields.pop("messages", None), fields.pop("query", None)
    if query is None and messages:
        # With an expected answer, a last user turn is the question that it answers.
        return Case(**user_turns(messages, prompt="expected_output" in fields) | fields)
    if query is None and "goal" not in fields:
        if "query" in layout.fields:
            raise InputError("the query is empty; fill it in, or give a goal for a simulated user")
        raise missing_field(record, wants_cases=True)
    if isinstance(query, dict) and EXACT_INPUT in query:
        return Case(query[EXACT_INPUT], **fields)
    if isinstance(query, list | dict) and is_transcript(query):
        return Case(**user_turns(query, prompt=True) | fields)
    if messages and isinstance(query, str):
        fields.setdefault("history", _before(query, read_messages(messages)))
    return Case(query, **fields)


def user_turns(conversation: Any, *, prompt: bool) -> dict[str, Any]:
    """A case's fields from a conversation. The user's turns are played again, from the first.

    A `prompt` that ends on the user is not: that turn is the query, and all before it is history.
    """
    if (
        isinstance(conversation, list)
        and conversation
        and all(isinstance(turn, str) for turn in conversation)
    ):
        return {"query": conversation[0], "followups": conversation[1:]}
    item = read_item(conversation)
    messages = item.messages or ()
    if messages[-1:] == (Message("assistant", None),):  # It stands for the reply that is still to come.
        messages = messages[:-1]
    turns = [index for index, message in enumerate(messages) if message.role == "user"]
    if prompt and turns and turns[-1] == len(messages) - 1:
        del turns[:-1]
    texts = [messages[index].text for index in turns]
    if not texts or None in texts:
        raise InputError("the messages lack the text of a user turn; add it, or give a query")
    history = messages[: turns[0]]
    if any(message.role == "assistant" for message in messages[turns[0] :]):
        history = _without_prompt(history)
    return {"query": texts[0], "followups": texts[1:], "history": history or None, "tools": item.tools}


def as_case(item: Item) -> Case:
    """The case that plays a recorded run again, without the old agent's prompt and scores."""
    before = item.query_messages
    asked = max((index for index, message in enumerate(before) if message.role == "user"), default=0)
    later = [each.text for each in item.response_messages if each.role == "user" and each.text]
    # A run that was played here has a case and a time. A `risk_score` in its metadata is the case's own.
    played = item.case is not None and item.telemetry is not None and item.telemetry.latency is not None
    metadata = {key: value for key, value in item.metadata.items() if played or not is_score(key, value)}
    if item.user_telemetry is not None:  # A user's words answered the old agent, so it plays afresh.
        later = later[: metadata.pop(CASE_FOLLOWUPS, 0)]
    return Case(
        item.query if item.input is None else item.input,
        history=_without_prompt(before[:asked]) or None,
        followups=later,
        id=item.case or item.id,
        injection=item.injection and evolve(item.injection, delivered=False),
        metrics=metadata.pop(CASE_METRICS, ()),
        metadata=metadata,
        **{name: getattr(item, name) for name in _SHARED},
    )


def as_item(case: Case) -> Item:
    """What is known of a case before it runs. No answer and no call is recorded."""
    messages = list(case.history or ())
    start = len(messages) + 1
    for turn in (case.query, *case.followups):
        messages += (Message("user", turn), Message("assistant", None))
    return Item(
        id=case.id,
        messages=messages,
        start=start,
        calls_recorded=False,
        metadata={**case.metadata, "metrics": case.metrics} if case.metrics else case.metadata,
        **{name: getattr(case, name) for name in _SHARED},
    )


def _without_prompt(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """The system prompt of a log is the old agent's, and the agent under test brings its own."""
    return tuple(message for message in messages if message.role != "system")


def _before(query: str, messages: tuple[Message, ...]) -> tuple[Message, ...] | None:
    """The history of a query whose record also has messages, which may go on past it."""
    asked = [
        index for index, message in enumerate(messages) if (message.role, message.text) == ("user", query)
    ]
    if asked and asked[-1] < len(messages) - 1:
        return _without_prompt(messages[: asked[-1]]) or None
    return (messages[: asked[-1]] if asked else messages) or None


def _read_history(history: Any) -> tuple[Message, ...]:
    if not (isinstance(history, dict) and EXACT_MESSAGES in history):
        return read_messages(history)
    try:
        return from_data(history[EXACT_MESSAGES], tuple[Message, ...])
    except Exception as error:  # cattrs lets through whatever the damaged data caused.
        raise InputError(
            f"history: {EXACT_MESSAGES} is damaged ({error!r}); write the cases again"
        ) from error
