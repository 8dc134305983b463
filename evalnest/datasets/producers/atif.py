"""Harbor's Agent Trajectory Interchange Format. A trajectory is one item."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.model import Item, Telemetry, Usage
from evalnest.transcripts import read_item
from evalnest.transcripts.coerce import Fields, fields_of

MARKERS = ("schema_version",)

_FIGURES = ("prompt_tokens", "completion_tokens", "cost_usd")


def claims(trajectory: Fields, _: DocumentSource) -> bool:
    return str(trajectory["schema_version"]).startswith("ATIF")


def entries(trajectory: Fields, source: DocumentSource) -> Iterator[ForeignRecord]:
    yield ForeignRecord(trajectory, _item, source)


def _item(trajectory: Fields, source: DocumentSource) -> Item:
    agent, sequel = fields_of(trajectory.get("agent")), trajectory.get("continued_trajectory_ref")
    return read_item(
        {"messages": list(_messages(trajectory, source)), "tools": agent.get("tool_definitions")},
        # Files of one run share its session id.
        id=trajectory.get("trajectory_id") or (trajectory.get("session_id") if source.alone else None),
        telemetry=Telemetry(usage=_usage(trajectory), model=agent.get("model_name")),
        unreadable=sequel and f"this is only a part of the run, which goes on in {sequel}",
        metadata=present(
            agent=agent.get("name"), session_id=trajectory.get("session_id"), extra=trajectory.get("extra")
        ),
    )


def _messages(trajectory: Fields, source: DocumentSource) -> Iterator[dict[str, Any]]:
    helpers = {
        str(each.get("trajectory_id")): each for each in members(trajectory.get("subagent_trajectories"))
    }
    author = fields_of(trajectory.get("agent")).get("name")
    for step in members(trajectory.get("steps")):
        calls = [
            {"id": call.get("tool_call_id"), "name": call.get("function_name"), "args": call.get("arguments")}
            for call in members(step.get("tool_calls"))
        ]
        yield {
            "role": step.get("source"),
            "name": author if step.get("source") == "agent" else None,
            "content": step.get("message") or "",
            "reasoning_content": step.get("reasoning_content"),
            "tool_calls": calls,
        }
        results = members(fields_of(step.get("observation")).get("results"))
        for result in results:
            for reference in members(result.get("subagent_trajectory_ref")):
                if helper := helpers.pop(str(reference.get("trajectory_id")), None):
                    yield from _delegated(helper, source)
                else:
                    source.note(
                        f"a sub-agent's steps are in {reference.get('trajectory_path')}, not in this run"
                    )
        yield from _results(step, results, calls)
    for helper in helpers.values():
        name = fields_of(helper.get("agent")).get("name")
        source.note(f"no step refers to the sub-agent {name!r}, so its steps are not read")


def _delegated(helper: Fields, source: DocumentSource) -> Iterator[dict[str, Any]]:
    """A sub-agent's calls count. Its prompts are not the user's, and its words are not the answer."""
    for message in _messages(helper, source):
        if message["role"] == "tool":
            yield message
        elif message.get("tool_calls"):
            yield message | {"content": ""}


def _results(step: Fields, results: list[Fields], calls: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    answered = [result.get("source_call_id") for result in results]
    unanswered = [call["id"] for call in calls if call["id"] not in answered]
    for result in results:
        # A terminal agent sends several commands, and sees one screen that answers them all.
        ids = [result["source_call_id"]] if result.get("source_call_id") else unanswered
        if not result.get("source_call_id"):
            shared = 1 if answered.count(None) > 1 else len(ids)
            ids, unanswered = ids[:shared], ids[shared:]
        flags = (result.get("extra"), step.get("extra") if len(calls) == 1 else None)
        failed = any(
            fields_of(each).get(name) for each in flags for name in ("is_error", "tool_result_is_error")
        )
        content = result.get("content")
        for id in ids:
            yield {"role": "tool", "tool_call_id": id, "content": content or "", "is_error": failed}
        if not ids and content:
            yield {"role": "system", "content": [{"type": "observation", "content": content}]}


def _usage(trajectory: Fields) -> Usage | None:
    totals = fields_of(trajectory.get("final_metrics"))
    if (whole := Usage(*(totals.get(f"total_{name}") for name in _FIGURES))) != Usage():
        return whole
    counts = [fields_of(step.get("metrics")) for step in members(trajectory.get("steps"))]
    usages = [Usage(*map(each.get, _FIGURES)) for each in counts if each]
    return reduce(add, usages) if usages else None
