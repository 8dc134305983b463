"""The results of tau2-bench. A simulation is an item, and its trials are repetitions of one task."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

from attrs import evolve

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.model import Case, ExpectedCall, InputError, Item, Telemetry, Usage
from evalnest.transcripts import read_item
from evalnest.transcripts.coerce import Fields, fields_of, several
from evalnest.transcripts.usage import count, read_usage

MARKERS = ("simulations", "termination_reason", "user_scenario")

_FAILURES = ("max_steps", "timeout", "too_many_errors", "agent_error", "context_window_exceeded")
_ENDINGS = (None, "user_stop", "agent_stop")
_UNCHECKED = {
    "communicate_info": "COMMUNICATE",
    "nl_assertions": "NL_ASSERTION",
    "env_assertions": "ENV_ASSERTION",
}
"""Each with its name in a task's `reward_basis`."""


def claims(document: Fields, _: DocumentSource) -> bool:
    if "simulations" in document:
        return "tasks" in document
    if "user_scenario" in document:
        return "evaluation_criteria" in document
    return {"task_id", "reward_info", "messages"} <= document.keys()


def entries(document: Fields, source: DocumentSource) -> Iterator[ForeignRecord | InputError]:
    if "user_scenario" in document:
        yield ForeignRecord(document, _case, "", source)
        return
    results, simulations = document, members(document.get("simulations"))
    if "simulations" not in document:  # The folder form has a file for each simulation.
        results, simulations = source.beside("../results.json", "").get("None", {}), [document]
    elif not simulations and source.alone:
        yield InputError("these tau2 results hold no simulations; if they are in a folder, name the folder")
    tasks = {str(task.get("id")): task for task in members(results.get("tasks"))}
    info = fields_of(results.get("info"))
    domain = fields_of(info.get("environment_info")).get("domain_name")
    prefix = "" if source.alone or not domain else f"{domain}/"
    for simulation in sorted(simulations, key=lambda each: count(each.get("trial")) or 0):
        task = tasks.get(str(simulation.get("task_id")), {})
        if source.wants_cases and task.get("user_scenario"):
            # The simulated user's words answered the old agent, so the task is played afresh.
            yield ForeignRecord(simulation, lambda _, task: _case(task, prefix, source), task)
        else:
            _name_unchecked(task, source)
            yield ForeignRecord(simulation, _item, task, info, prefix)


def _case(task: Fields, prefix: str, source: DocumentSource) -> Case:
    criteria = fields_of(task.get("evaluation_criteria"))
    basis = several(criteria.get("reward_basis", ("DB", "COMMUNICATE")))
    required = [name for name, kind in _UNCHECKED.items() if criteria.get(name) and kind in basis]
    _name_unchecked(task, source)
    scenario = fields_of(task["user_scenario"])
    goal = scenario.get("instructions")
    if isinstance(goal, dict):
        goal = "\n".join(f"{name}: {text}" for name, text in goal.items() if text)
    return Case(
        id=f"{prefix}{task.get('id')}",
        goal=goal,
        persona=scenario.get("persona") or None,
        expected_calls=_expected_calls(task),
        metrics=map(source.unchecked, required),
        metadata=present(**{name: task.get(name) for name in ("initial_state", "evaluation_criteria")}),
    )


def _name_unchecked(task: Fields, source: DocumentSource) -> None:
    for name in filter(fields_of(task.get("evaluation_criteria")).get, _UNCHECKED):
        source.note(f"the tasks' {name} are not checked here, only by tau2's own reward")


def _item(simulation: Fields, task: Fields, info: Fields, prefix: str) -> Item:
    ending = simulation.get("termination_reason")
    why = None if ending in _ENDINGS else f"the simulation ended with {ending}"
    rewards = fields_of(simulation.get("reward_info"))
    fields: dict[str, Any] = {
        "case": f"{prefix}{simulation.get('task_id')}",
        "repetition": count(simulation.get("trial")) or 0,
        "error" if ending in _FAILURES else "unreadable": why,
        "metadata": present(reward=rewards.get("reward"), termination_reason=ending, reward_info=rewards),
    }
    messages = list(_messages(simulation))
    if not messages:
        if why is None:
            fields["unreadable"] = "the simulation has no messages"
        return Item(**fields)
    usages = [
        read_usage(each["usage"])
        for each in messages
        if each.get("role") == "assistant" and each.get("usage")
    ]
    usage = evolve(reduce(add, usages) if usages else Usage(), cost=simulation.get("agent_cost"))
    return read_item(
        {"messages": messages, "system": fields_of(info.get("environment_info")).get("policy")},
        expected_calls=_expected_calls(task),
        telemetry=Telemetry(
            latency=simulation.get("duration"),
            usage=None if usage == Usage() else usage,
            model=fields_of(info.get("agent_info")).get("llm"),
        ),
        **fields,
    )


def _messages(simulation: Fields) -> Iterator[Fields]:
    """The simulated user has tools too. What it does with them is not the agent's work."""
    for given in members(simulation.get("messages")):
        for message in members(given.get("tool_messages")) or [given]:
            if message.get("role") == "tool":
                if message.get("requestor") != "user":
                    yield {
                        **message,
                        "tool_call_id": message.get("id"),
                        "content": message.get("content") or "",
                    }
            elif message.get("role") != "user":
                yield message
            elif message.get("content") or not message.get("tool_calls"):
                yield {"role": "user", "content": message.get("content")}


def _expected_calls(task: Fields) -> list[ExpectedCall] | None:
    actions = fields_of(task.get("evaluation_criteria")).get("actions")
    if actions is None:
        return None
    calls = []
    for action in members(actions):
        arguments, compared = fields_of(action.get("arguments")), action.get("compare_args")
        if compared is not None:
            arguments = {name: value for name, value in arguments.items() if name in several(compared)}
        if action.get("requestor") != "user":
            calls.append(ExpectedCall(action.get("name", ""), arguments))
    return calls
