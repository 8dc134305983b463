"""`evaluate_workflow` scores each agent in one call and the whole in another. This puts them together."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import agent_framework as maf
import anyio
from attrs import evolve

from evalnest.model import Item

_RUN = "workflow_run"
"""In a part's metadata: a number that the parts of one run share."""
_SEPARATOR = " — "
_OVERALL = re.compile(rf"(.*{_SEPARATOR})overall(?: \(.*\))?", re.DOTALL)
"""How `evaluate_workflow` names its last call. Its calls for the agents start alike."""


def match_parts(runs: Sequence[Item], parts: Sequence[Item]) -> list[int | None]:
    """For each of one agent's parts, the index of its run, or None where that cannot be told.

    MAF keeps only their order and the first user message. That is enough where a query ran once, or where
    `AgentParts` numbered the parts and the agent took part in each of its repetitions.
    """
    indices: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        indices[first_query(run)].append(index)
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for place, part in enumerate(parts):
        places[first_query(runs[0] if len(runs) == 1 else part)].append(place)
    matched: list[int | None] = [None] * len(parts)
    for query, own in places.items():
        candidates = indices[query]
        numbers = [parts[place].metadata.get(_RUN) if len(candidates) > 1 else None for place in own]
        if len(distinct := dict.fromkeys(numbers)) == len(candidates):
            run_of = dict(zip(distinct, candidates, strict=True))
            for place, number in zip(own, numbers, strict=True):
                matched[place] = run_of[number]
    return matched


def first_query(item: Item) -> str | None:
    return next((said.text for said in item.query_messages if said.role == "user"), None) or None


class _ScoredAgent(NamedTuple):
    task: int
    name: str
    items: Sequence[Item]


class AgentParts:
    """MAF hands over a workflow's overall item with the final output alone, as if no tool had been called.

    This gives it the messages of the agents that were scored just before. Calls are remembered only for as
    long as MAF holds their items, and apart for each task.
    """

    def __init__(self) -> None:
        self._calls: WeakKeyDictionary[maf.EvalItem, _ScoredAgent] = WeakKeyDictionary()

    def complete(self, given: Sequence[maf.EvalItem], items: list[Item], name: str) -> list[Item]:
        """`items` as they should be scored. `given` is what they were read from, and `name` the call's."""
        if _SEPARATOR not in name or not items:
            return items
        task = anyio.get_current_task().id
        if not (overall := _OVERALL.fullmatch(name)):
            items = list(_numbered(given, items))
            self._calls[given[0]] = _ScoredAgent(task, name, items)
            return items
        agents = {}
        for key, call in list(self._calls.items()):
            if call.task == task and call.name.startswith(overall[1]):
                agents[call.name] = self._calls.pop(key).items
        return list(_whole_runs(items, list(agents.values())))


def _numbered(given: Sequence[maf.EvalItem], items: Sequence[Item]) -> Iterator[Item]:
    """The turns of one run begin with the same message object. A repetition has only an equal one."""
    numbers: dict[int, int] = {}
    for source, item in zip(given, items, strict=True):
        number = numbers.setdefault(id(next(iter(source.conversation), None)), len(numbers))
        yield evolve(item, metadata={**item.metadata, _RUN: number})


def _whole_runs(runs: Sequence[Item], agents: Sequence[Sequence[Item]]) -> Iterator[Item]:
    own: defaultdict[int | None, list[Item]] = defaultdict(list)
    callers: defaultdict[int | None, set[int]] = defaultdict(set)
    repeated: set[int | None] = set()
    for agent, parts in enumerate(agents):
        matched = match_parts(runs, parts)
        repeated |= {index for index, turns in Counter(matched).items() if turns > 1}
        for index, part in zip(matched, parts, strict=True):
            own[index].append(part)
            callers[index] |= {agent} if part.tool_calls else set()
    queries = {first_query(run) for run in runs}
    stray = {first_query(part) for part in own[None]}
    for index, run in enumerate(runs):
        parts = own[index]
        if (
            not parts
            or first_query(run) in stray
            or stray - queries
            or (index in repeated and len(callers[index]) > 1)  # The order of their calls is lost.
            or any(p.unreadable for p in [run, *parts])
        ):
            yield evolve(run, calls_recorded=False, tool_calls=None)
            continue
        # The final output is often one agent's whole response, which must not count twice.
        final = run.response_messages
        others = [part for part in parts if part.response_messages != final]
        repeats = [part for part in parts if part.response_messages == final][1:]
        before = [said for part in [*others, *repeats] for said in part.response_messages]
        tools = {tool.name: tool for part in parts for tool in part.tools or ()}
        yield evolve(
            run, messages=(*run.query_messages, *before, *final), tools=tuple(tools.values()) or None
        )
