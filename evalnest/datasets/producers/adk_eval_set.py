"""Eval sets of Google's Agent Development Kit, in the present form and the older one."""

from collections.abc import Iterator
from typing import Any

from evalnest.datasets import values
from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present, snake_or_camel
from evalnest.model import Case, InputError
from evalnest.transcripts.coerce import Fields, as_text, fields_of, several

MARKERS = ("eval_cases", "evalCases", "data", "criteria")

_MATCH_TYPES = ("exact", "in_order", "any_order")
_OF_REFERENCES = ("response_match_score", "final_response_match_v2", "response_evaluation_score")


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
    return isinstance(snake_or_camel(document, "eval_cases"), list)


def entries(document: Fields, source: DocumentSource) -> Iterator[ForeignRecord | InputError]:
    if "data" in document:
        yield ForeignRecord(document, _older_case, source)
    if (cases := snake_or_camel(document, "eval_cases")) == []:
        yield InputError("the ADK eval set holds no cases; add some, or leave it out")
    for case in members(cases):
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
    invocations, scenario = members(case.get("conversation")), snake_or_camel(case, "conversation_scenario")
    metadata = present(session_input=snake_or_camel(case, "session_input"))
    rubrics = [rubric for holder in (case, *invocations) for rubric in members(holder.get("rubrics"))]
    checks = [_rubric(rubric, source) for rubric in rubrics]
    fields = {
        "id": snake_or_camel(case, "eval_id"),
        "expected_state": snake_or_camel(case, "final_session_state") or None,
    }
    asked = [
        part for invocation in invocations for part in _parts(snake_or_camel(invocation, "user_content"))
    ]
    if any(snake_or_camel(part, "inline_data") or snake_or_camel(part, "file_data") for part in asked):
        # The agent gets only the text, so it cannot be held to the case's expectations.
        script = _script([*map(_turn, invocations)], metadata, source)
        return Case(
            id=fields["id"],
            metrics=[source.unchecked("images and files")],
            **{name: script[name] for name in ("query", "followups", "metadata")},
        )
    if not scenario:
        script = _script([*map(_turn, invocations)], metadata, source)
        return Case(**fields, **script | {"metrics": checks + script["metrics"]})
    persona = snake_or_camel(scenario, "user_persona")
    return Case(
        snake_or_camel(scenario, "starting_prompt"),
        goal=snake_or_camel(scenario, "conversation_plan"),
        persona=fields_of(persona).get("description", persona),
        metadata=metadata,
        metrics=checks + _criteria([], source),
        **fields,
    )


def _rubric(rubric: Fields, source: DocumentSource) -> str:
    text = snake_or_camel(snake_or_camel(rubric, "rubric_content"), "text_property")
    return f"rubric:{text}" if text else source.unchecked(snake_or_camel(rubric, "rubric_id") or "rubric")


def _turn(invocation: Fields) -> dict[str, Any]:
    between = snake_or_camel(invocation, "intermediate_data")
    calls = snake_or_camel(between, "tool_uses")
    if (events := snake_or_camel(between, "invocation_events")) is not None:
        parts = [part for event in members(events) for part in _parts(event.get("content"))]
        calls = [call for part in parts if (call := snake_or_camel(part, "function_call"))]
    query, reference = (
        _text(snake_or_camel(invocation, name)) for name in ("user_content", "final_response")
    )
    return present(query=query, reference=reference) | {"expected_calls": calls}


def _script(turns: list[dict[str, Any]], metadata: dict[str, Any], source: DocumentSource) -> dict[str, Any]:
    if not turns or not all("query" in turn for turn in turns):
        raise InputError("each turn of an ADK case needs the user's text; add it, or remove the turn")
    listed = [turn["expected_calls"] for turn in turns if turn["expected_calls"] is not None]
    return {
        "query": turns[0]["query"],
        "followups": [as_text(turn["query"]) for turn in turns[1:]],
        "expected_output": turns[-1].get("reference"),
        "expected_calls": [call for calls in listed for call in values.expected_calls(calls)]
        if listed
        else None,
        "metadata": metadata | ({"turns": turns} if len(turns) > 1 else {}),
        "metrics": _criteria(turns, source),
    }


def _criteria(turns: list[dict[str, Any]], source: DocumentSource) -> list[str]:
    """The checks that test_config.json names. Without it, ADK compares each turn's calls and reference."""
    configs = source.beside("test_config.json", "").values()
    named = {name: given for config in configs for name, given in fields_of(config.get("criteria")).items()}
    checks = []
    if any("reference" in turn for turn in turns[:-1]) and (not named or named.keys() & _OF_REFERENCES):
        checks.append(source.unchecked("earlier_references"))
    if not named and any(turn["expected_calls"] is not None for turn in turns):
        named = {"tool_trajectory_avg_score": 1}
    for name, given in named.items():
        threshold, kind = fields_of(given).get("threshold", given), snake_or_camel(given, "match_type") or 0
        mode = _MATCH_TYPES[int(kind)] if kind in (0, 1, 2) else str(kind).lower()
        strict = threshold == 1 and not snake_or_camel(given, "ignore_args")
        if name == "tool_trajectory_avg_score" and strict and mode in _MATCH_TYPES:
            if any(turn["expected_calls"] is not None for turn in turns):
                checks.append(f"tool_calls_match:{mode}:no_extra_arguments{_per_turn(turns)}")
            else:
                source.note(f"{name} is skipped for cases that list no calls")
        elif name == "response_match_score" and isinstance(threshold, int | float):
            if turns and "reference" in turns[-1]:
                checks.append(f"token_f1:{threshold}")
            else:
                source.note(f"{name} is skipped for cases whose last turn has no reference")
        else:
            checks.append(source.unchecked(name))
    return checks


def _per_turn(turns: list[dict[str, Any]]) -> str:
    sizes = [str(len(values.expected_calls(turn["expected_calls"] or []))) for turn in turns]
    return f":per_turn={','.join(sizes)}" if len(turns) > 1 else ""


def _parts(content: Any) -> list[Fields]:
    return members(fields_of(content).get("parts"))


def _text(content: Any) -> str | None:
    said = [as_text(part["text"]) for part in _parts(content) if part.get("text") and not part.get("thought")]
    return "\n".join(said) or None
