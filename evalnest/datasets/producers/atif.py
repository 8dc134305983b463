"""Harbor's Agent Trajectory Interchange Format. A trajectory is one item."""

import glob
from collections.abc import Iterator
from functools import reduce
from operator import add
from pathlib import PurePosixPath
from typing import Any

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.model import InputError, Item, Telemetry, Usage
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
    steps = members(trajectory.get("steps"))
    # Terminus can log its commands as raw text. Only what they printed then shows that there were any.
    raw = not any(step.get("tool_calls") for step in steps) and any(
        step.get("source") == "agent" and _observed(step) for step in steps
    )
    return read_item(
        {"messages": list(_messages(trajectory, source, set())), "tools": agent.get("tool_definitions")},
        **present(calls_recorded=False if raw else None),
        # Files of one run share its session id.
        id=trajectory.get("trajectory_id") or (trajectory.get("session_id") if source.alone else None),
        telemetry=Telemetry(usage=_usage(trajectory), model=agent.get("model_name")),
        unreadable=sequel and f"this is only a part of the run, which goes on in {sequel}",
        metadata=present(
            agent=agent.get("name"), session_id=trajectory.get("session_id"), extra=trajectory.get("extra")
        ),
    )


def _messages(trajectory: Fields, source: DocumentSource, opened: set[str]) -> Iterator[dict[str, Any]]:
    helpers = {
        str(each.get("trajectory_id")): each for each in members(trajectory.get("subagent_trajectories"))
    }
    embedded = set(helpers)
    author = fields_of(trajectory.get("agent")).get("name")
    steps = members(trajectory.get("steps"))
    for step in steps:
        results = _observed(step)
        if step is steps[-1]:  # A sub-agent that no step refers to has worked by now too.
            awaited = {str(each.get("trajectory_id")) for each in _references(results)}
            for id in [id for id in helpers if id not in awaited]:
                yield from _delegated(helpers.pop(id), source, opened)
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
        for reference in _references(results):
            if helper := helpers.pop(str(reference.get("trajectory_id")), None):
                yield from _delegated(helper, source, opened)
            # The harness has sub-agents of its own, which only summarise the history.
            elif (path := reference.get("trajectory_path")) and step.get("source") == "agent":
                yield from _delegated(_stored_apart(str(path), source, opened), source, opened)
            elif str(reference.get("trajectory_id")) not in embedded and step.get("source") == "agent":
                raise InputError("a sub-agent's steps are not in the file; export the run with them")
        yield from _results(step, results, calls)


def _observed(step: Fields) -> list[Fields]:
    return members(fields_of(step.get("observation")).get("results"))


def _references(results: list[Fields]) -> list[Fields]:
    return [each for result in results for each in members(result.get("subagent_trajectory_ref"))]


def _stored_apart(path: str, source: DocumentSource, opened: set[str]) -> Fields:
    """A sub-agent's own file, once. Only this file's folder is searched, wherever the path leads."""
    name = PurePosixPath(path).name
    if name in opened:
        return {}
    opened.add(name)
    for helper in source.beside(glob.escape(name), "").values() if name.endswith(".json") else ():
        return helper
    raise InputError(f"a sub-agent's steps are in {path}; put that file beside this one")


def _delegated(helper: Fields, source: DocumentSource, opened: set[str]) -> Iterator[dict[str, Any]]:
    """A sub-agent's calls count. Its prompts are not the user's, and its words are not the answer."""
    for message in _messages(helper, source, opened):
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
