"""The results of tau2-bench. A simulation is an item, and its trials are repetitions of one task."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

from attrs import evolve

from evalnest.datasets.producers.entry import DocumentSource, ForeignRecord, members, present
from evalnest.model import Case, ExpectedCall, InputError, Item, Telemetry, Usage
from evalnest.transcripts import read_item, read_messages
from evalnest.transcripts.coerce import Fields, fields_of, several
from evalnest.transcripts.usage import count, read_usage

MARKERS = ("simulations", "simulation_index", "termination_reason", "user_scenario")

_FAILURES = ("max_steps", "timeout", "too_many_errors", "agent_error", "context_window_exceeded")
_ENDINGS = (None, "user_stop", "agent_stop")
_UNCHECKED = {
    "communicate_info": "COMMUNICATE",
    "nl_assertions": "NL_ASSERTION",
    "env_assertions": "ENV_ASSERTION",
}
"""Each with its name in a task's `reward_basis`."""


def claims(document: Fields, _: DocumentSource) -> bool:
    if "simulations" in document or "simulation_index" in document:
        return "tasks" in document
    if "user_scenario" in document:
        return "evaluation_criteria" in document
    return {"task_id", "reward_info", "messages"} <= document.keys()


def entries(document: Fields, source: DocumentSource) -> Iterator[ForeignRecord | InputError]:
    if "user_scenario" in document:
        yield ForeignRecord(document, _case, "", source)
        return
    # The folder form has the tasks in results.json, and a file for each simulation in simulations/.
    apart = "tasks" not in document
    with_results = apart and "results.json" in source.inputs_in("..")
    results = source.beside("../results.json", "").get("None", {}) if apart else document
    simulations = [document] if apart else members(document.get("simulations"))
    tasks = {str(task.get("id")): task for task in members(results.get("tasks"))}
    info = fields_of(results.get("info"))
    domain = fields_of(info.get("environment_info")).get("domain_name")
    prefix = "" if source.alone or not domain else f"{domain}/"
    if source.wants_cases and tasks and all(task.get("user_scenario") for task in tasks.values()):
        # The simulated user's words answered the old agent, so the task is played afresh.
        if not apart:
            yield from (ForeignRecord(task, _case, prefix, source) for task in tasks.values())
        elif (id := str(document["task_id"])) not in tasks:
            yield InputError(f"the results list no task {id!r}; leave this simulation out")
        elif not with_results:
            yield ForeignRecord(tasks[id], _case, prefix, source)
        return
    if simulations and not tasks:
        source.note("no calls are expected, since its tasks are not in the file or in ../results.json")
    for listed in () if with_results else tasks.values():  # Once, not for each file of a folder.
        _name_unchecked(listed, source)
    for simulation in sorted(simulations, key=lambda each: count(each.get("trial")) or 0):
        # None where the list of tasks lacks it.
        task = tasks.get(str(simulation.get("task_id"))) if tasks else {}
        yield ForeignRecord(simulation, _item, task, info, prefix)
    if not apart:
        yield from _missing(len(simulations), len(tasks) * (count(info.get("num_trials")) or 1), source)


def _missing(held: int, planned: int, source: DocumentSource) -> Iterator[ForeignRecord | InputError]:
    if not held and source.path.name == "results.json":
        held = len(source.inputs_in("simulations"))
    if not held:
        yield InputError("these tau2 results hold no simulations; if they are in a folder, name the folder")
    elif held < planned and not source.wants_cases:
        why = f"{source.path}: the results hold {held} of {planned} simulations; resume the run in tau2"
        yield ForeignRecord({}, lambda _: Item(unreadable=why))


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
        history=read_messages(history) if (history := _history(task)) else None,
        persona=scenario.get("persona") or None,
        expected_calls=_expected_calls(task),
        metrics=map(source.unchecked, required),
        metadata=present(**{name: task.get(name) for name in ("initial_state", "evaluation_criteria")}),
    )


def _name_unchecked(task: Fields, source: DocumentSource) -> None:
    for name in filter(fields_of(task.get("evaluation_criteria")).get, _UNCHECKED):
        source.note(f"the tasks' {name} are not checked here, only by tau2's own reward")


def _item(simulation: Fields, task: Fields | None, info: Fields, prefix: str) -> Item:
    ending = simulation.get("termination_reason")
    why = None if ending in _ENDINGS else f"the simulation ended with {ending}"
    rewards = fields_of(simulation.get("reward_info"))
    fields: dict[str, Any] = {
        "case": f"{prefix}{simulation.get('task_id')}",
        "repetition": count(simulation.get("trial")) or 0,
        "error" if ending in _FAILURES else "unreadable": why,
        "metadata": present(reward=rewards.get("reward"), termination_reason=ending, reward_info=rewards),
    }
    if task is None:
        fields["unreadable"], task = f"the results list no task {simulation.get('task_id')!r}", {}
    messages = list(_messages(simulation.get("messages")))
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
    policy = fields_of(info.get("environment_info")).get("policy")
    return read_item(
        {"messages": messages, "system": policy},
        start=_start(messages, len(_history(task)), policy),
        expected_calls=_expected_calls(task),
        telemetry=Telemetry(
            latency=simulation.get("duration"),
            usage=None if usage == Usage() else usage,
            model=fields_of(info.get("agent_info")).get("llm"),
        ),
        **fields,
    )


def _history(task: Fields) -> list[Fields]:
    return list(_messages(fields_of(task.get("initial_state")).get("message_history")))


def _start(messages: list[Fields], given: int, policy: Any) -> int | None:
    """Where the agent's work begins, if the task gave it the first messages."""
    if not given:
        return None
    if any(each.get("role") == "user" for each in messages[given : given + 1]):
        given += 1
    return len(read_messages({"messages": messages[:given], "system": policy}))


def _messages(messages: Any) -> Iterator[Fields]:
    """The simulated user has tools too. What it does with them is not the agent's work."""
    for given in members(messages):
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
