"""Eval sets of Google's Agent Development Kit, in the present form and the older one."""

from collections.abc import Iterator
from typing import Any

from evalnest.datasets import values
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, either, members, present
from evalnest.model import Case, InputError
from evalnest.transcripts.coerce import Fields, as_text, fields_of, several

MARKERS = ("eval_cases", "evalCases", "data", "criteria")


def are_turns(records: list[Any]) -> bool:
    """Whether a file's list is the older test file, whose members are the turns of one session."""
    return all(type(turn) is dict and "query" in turn and "response" not in turn for turn in records) and any(
        "expected_tool_use" in turn for turn in records
    )


def claims(document: Fields, source: DocumentSource) -> bool:
    if source.path.name == "test_config.json":
        return "criteria" in document
    if "data" in document:
        return "name" in document and are_turns(list(several(document["data"])))
    return isinstance(either(document, "eval_cases"), list)


def entries(document: Fields, source: DocumentSource) -> Iterator[ForeignRecord]:
    for config in source.beside("test_config.json", "").values():
        names = ", ".join(fields_of(config.get("criteria")))
        source.note(f"the criteria of test_config.json ({names}) are not read; choose metrics with -m")
    if "data" in document:
        yield ForeignRecord(document, _older_case, source)
    for case in members(either(document, "eval_cases")):
        yield ForeignRecord(case, _case, source)


def _older_case(case: Fields, source: DocumentSource) -> Case:
    turns = [
        present(query=turn["query"], reference=turn.get("reference") or None)
        | {"expected_calls": turn.get("expected_tool_use")}
        for turn in case["data"]
    ]
    metadata = present(session_input=case.get("initial_session"))
    return Case(id=case["name"], **_script(turns, metadata, source))


def _case(case: Fields, source: DocumentSource) -> Case:
    invocations, scenario = members(case.get("conversation")), either(case, "conversation_scenario")
    metadata = present(session_input=either(case, "session_input"))
    rubrics = [rubric for holder in (case, *invocations) for rubric in members(holder.get("rubrics"))]
    criteria = [either(either(rubric, "rubric_content"), "text_property") for rubric in rubrics]
    fields = {
        "id": either(case, "eval_id"),
        "metrics": [f"rubric:{text}" for text in criteria if text],
        "expected_state": either(case, "final_session_state") or None,
    }
    asked = [part for invocation in invocations for part in _parts(either(invocation, "user_content"))]
    if any(either(part, "inline_data") or either(part, "file_data") for part in asked):
        source.note("the images and files in a user's turn are left out, and the agent gets only the text")
    if not scenario:
        return Case(**fields, **_script([*map(_turn, invocations)], metadata, source))
    persona = either(scenario, "user_persona")
    return Case(
        either(scenario, "starting_prompt"),
        goal=either(scenario, "conversation_plan"),
        persona=fields_of(persona).get("description", persona),
        metadata=metadata,
        **fields,
    )


def _turn(invocation: Fields) -> dict[str, Any]:
    between = either(invocation, "intermediate_data")
    calls = either(between, "tool_uses")
    if (events := either(between, "invocation_events")) is not None:
        parts = [part for event in members(events) for part in _parts(event.get("content"))]
        calls = [call for part in parts if (call := either(part, "function_call"))]
    query, reference = (_text(either(invocation, name)) for name in ("user_content", "final_response"))
    return present(query=query, reference=reference) | {"expected_calls": calls}


def _script(turns: list[dict[str, Any]], metadata: dict[str, Any], source: DocumentSource) -> dict[str, Any]:
    if not turns or not all("query" in turn for turn in turns):
        raise InputError("each turn of an ADK case needs the user's text; add it, or remove the turn")
    if any("reference" in turn for turn in turns[:-1]):
        source.note("a case is checked against its last reference; the others are in its metadata's turns")
    listed = [turn["expected_calls"] for turn in turns if turn["expected_calls"] is not None]
    return {
        "query": turns[0]["query"],
        "followups": [as_text(turn["query"]) for turn in turns[1:]],
        "expected_output": turns[-1].get("reference"),
        "expected_calls": [call for calls in listed for call in values.expected_calls(calls)]
        if listed
        else None,
        "metadata": metadata | ({"turns": turns} if len(turns) > 1 else {}),
    }


def _parts(content: Any) -> list[Fields]:
    return members(fields_of(content).get("parts"))


def _text(content: Any) -> str | None:
    said = [as_text(part["text"]) for part in _parts(content) if part.get("text") and not part.get("thought")]
    return "\n".join(said) or None
