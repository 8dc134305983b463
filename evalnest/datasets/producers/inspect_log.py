"""Inspect's logs. A sample is an item, and its epochs are repetitions of one case."""

from collections.abc import Iterator
from functools import reduce
from itertools import takewhile
from operator import add
from typing import Any

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.model import InputError, Item, Telemetry, Usage
from evalnest.transcripts import read_item, read_messages
from evalnest.transcripts.coerce import Fields, as_text, fields_of, several
from evalnest.transcripts.usage import count

MARKERS = ("eval",)

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "no": 0.0}
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
_ATTACHED = "attachment://"
_KEPT = ("choices", "metadata", "store", "uuid", "total_time", "working_time", "model_usage")
"""The fields of a sample that become metadata."""


def claims(log: Fields, _: DocumentSource) -> bool:
    return {"task", "model"} <= fields_of(log["eval"]).keys()


def entries(log: Fields, source: DocumentSource) -> Iterator[ForeignRecord | InputError]:
    task, samples = fields_of(log["eval"]), log.get("samples")
    if not isinstance(samples, Iterator):  # An archive's come one at a time, already in order.
        samples = sorted(members(samples), key=lambda sample: count(sample.get("epoch")) or 0)
    seen = 0
    for sample in samples:
        seen += 1
        prefix = "" if source.alone else f"{task['task']}/"
        yield sample if isinstance(sample, InputError) else ForeignRecord(sample, _item, task, prefix)
    planned = count(fields_of(log.get("results")).get("total_samples"))
    if not seen:
        yield InputError("the Inspect log holds no samples; run the task again, and let it log them")
    elif seen < (planned or 0) or (planned is None and log.get("status") != "success"):
        yield InputError(
            f"the Inspect log has the status {log.get('status', 'started')!r} and lacks samples; "
            "finish it with `inspect eval-retry`"
        )


def _item(sample: Fields, task: Fields, prefix: str) -> Item:
    attachments, output = fields_of(sample.get("attachments")), fields_of(sample.get("output"))
    # The model calls of a scorer are not the agent's.
    solving = list(
        takewhile(lambda event: event.get("type") not in ("scorer", "scorers"), members(sample.get("events")))
    )
    calls = [event for event in solving if event.get("event") == "model"]
    given = sample.get("input")
    messages = members(sample.get("messages")) or (
        [{"role": "user", "content": given}] if isinstance(given, str) else members(given)
    )
    messages = _attach(_with_hidden_calls(messages, solving), attachments)
    # The sample's input may hold examples, with replies of their own.
    asked = [
        at for at, each in enumerate(messages) if (each.get("source"), each.get("role")) == ("input", "user")
    ]
    targets = [as_text(target).strip() for target in several(sample.get("target")) if target != ""]
    scores = {
        name: _score(fields_of(score).get("value")) for name, score in fields_of(sample.get("scores")).items()
    }
    if "choice" in scores and len(targets) > 1:  # That scorer wants every letter, not any.
        targets = [",".join(sorted(targets))]
    tools = {str(tool.get("name")): tool for call in calls for tool in members(call.get("tools"))}
    return read_item(
        {"messages": messages, "tools": _attach(list(tools.values()), attachments) or None},
        start=len(read_messages(messages[: asked[-1] + 1])) if len(asked) > 1 else None,
        response=_attach(output.get("completion"), attachments) or None,
        case=f"{prefix}{sample.get('id')}",
        repetition=max((count(sample.get("epoch")) or 1) - 1, 0),
        expected_output=targets[0] if targets else None,
        references=targets[1:],
        telemetry=Telemetry(
            latency=sample.get("total_time"),
            usage=_usage(sample, calls, task),
            model=output.get("model") or None,
        ),
        metadata=present(
            scores=scores, task=task["task"], **{name: sample.get(name) or None for name in _KEPT}
        ),
        **_ending(sample, scores),
    )


def _with_hidden_calls(messages: list[Fields], events: list[Fields]) -> list[Fields]:
    """A sub-agent's calls, and those of a history that was replaced, are only among the events."""
    places = {
        str(call.get("id")): at
        for at, message in enumerate(messages)
        for call in members(message.get("tool_calls"))
    }
    before: dict[int, list[Fields]] = {}
    hidden: list[Fields] = []
    for event in _tool_events(events):
        if (at := places.get(str(id := event.get("id")))) is not None:
            before.setdefault(at, []).extend(hidden)
            hidden = []
        elif event.get("function") != "submit" or event.get("error"):  # It became the answer.
            call = {"id": id, "function": event.get("function"), "arguments": event.get("arguments")}
            hidden.append({"role": "assistant", "content": "", "tool_calls": [call]})
            if not event.get("pending"):
                result = {"content": event.get("result", ""), "error": event.get("error")}
                hidden.append({"role": "tool", "tool_call_id": id, **result})
    answered = any(last.get("role") == "assistant" for last in messages[-1:])
    before.setdefault(len(messages) - answered, []).extend(hidden)
    merged = [each for at, message in enumerate(messages) for each in (*before.get(at, ()), message)]
    return merged + before.get(len(messages), [])


def _tool_events(events: list[Fields]) -> Iterator[Fields]:
    for event in events:
        if event.get("event") == "tool":
            yield event
        yield from _tool_events(members(event.get("events")))  # Older logs nest them.


def _ending(sample: Fields, scores: Fields) -> dict[str, str]:
    # An error may be the model's, the sandbox's or the scorer's. Inspect leaves such a sample unscored too.
    if error := sample.get("error"):
        return {"unreadable": f"the sample ended in an error: {fields_of(error).get('message', error)}"}
    limit = fields_of(sample.get("limit")).get("type")
    if sample.get("invalidation") or limit == "operator":
        return {"unreadable": "an operator stopped or invalidated the sample"}
    if limit and not (scores and all(score == 1 for score in scores.values())):
        return {"error": f"the run reached its {limit} limit"}
    return {}


def _score(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _score(each) for name, each in value.items()}
    return _GRADES.get(value, value) if isinstance(value, str) else value


def _usage(sample: Fields, calls: list[Fields], task: Fields) -> Usage | None:
    counts = [fields_of(fields_of(call.get("output")).get("usage")) for call in calls]
    counts = counts or members(fields_of(sample.get("model_usage")).get(str(task["model"])))
    usages = [
        Usage(
            None
            if count(each.get("input_tokens")) is None
            else sum(count(each.get(name)) or 0 for name in _INPUT_TOKENS),
            count(each.get("output_tokens")),
            each.get("total_cost"),
        )
        for each in counts
        if each
    ]
    return reduce(add, usages) if usages else None


def _attach(value: Any, attachments: Fields) -> Any:
    """Long texts and images are stored once, and referred to."""
    if not attachments:
        return value
    if isinstance(value, dict):
        return {key: _attach(member, attachments) for key, member in value.items()}
    if isinstance(value, list):
        return [_attach(member, attachments) for member in value]
    if isinstance(value, str) and value.startswith(_ATTACHED):
        return attachments.get(value.removeprefix(_ATTACHED), value)
    return value
