"""What takes an erased item's place: its figures, and the groups in which they count."""

from collections import defaultdict
from collections.abc import Iterator

from attrs import evolve

from evalnest.journal.bodies import ERASED, without_text
from evalnest.journal.contents import StoredItem
from evalnest.journal.format import Record
from evalnest.model import Item, Message, Outcome, Step, Telemetry, Workflow
from evalnest.model.splitting import agent_views

_PREFIX = "erased-"


class GroupNames:
    """The names of tags, cases and agents, which gates and figures group items by.

    A name may identify a person. It stays while a remaining item has it, and otherwise gets a pseudonym.
    """

    def __init__(self) -> None:
        self._holders = defaultdict[str, list[int]](list)
        self._stand_ins = defaultdict[str, list[int]](list)
        self._remaining: set[str] = set()
        self._pseudonyms: dict[str, str] = {}

    def add(self, position: int, item: Item) -> None:
        agents = [step.executor for step in item.workflow.steps] if item.workflow else ()
        for name in (*item.tags, *agents, *filter(None, [item.case])):
            (self._stand_ins if item.unreadable == ERASED else self._holders)[name].append(position)

    def erase(self, positions: set[int]) -> set[int]:
        """Returns the positions of earlier stand-ins that have a name which must now go."""
        self._remaining = {name for name, held in self._holders.items() if not positions.issuperset(held)}
        self._remaining.update(name for name in self._stand_ins if name.startswith(_PREFIX))
        return {at for name, held in self._stand_ins.items() if name not in self._remaining for at in held}

    def shown(self, name: str, position: int) -> str:
        if name in self._remaining:
            return name
        number = len(self._pseudonyms) + 1
        while (pseudonym := f"{_PREFIX}{position + 1}.{number}") in self._remaining:
            number += 1
        return self._pseudonyms.setdefault(name, pseudonym)


def stand_in_id(stored: StoredItem) -> str:
    position, turn = stored.key
    return f"{_PREFIX}{position + 1}" + (f"/turn-{turn + 1}" if turn else "")


def stand_in(stored: StoredItem, names: GroupNames) -> Iterator[Record]:
    item, (position, turn) = stored.item, stored.key
    failed = item.error is not None or (item.workflow is not None and item.workflow.fault is not None)
    parts = agent_views(item)
    agents = {name: names.shown(name, position) for name in parts}
    steps = [_step(agents[name], crashed=part.error is not None) for name, part in parts.items()]
    bare = Item(
        id=stand_in_id(stored),
        case=item.case and names.shown(item.case, position),
        repetition=item.repetition,
        tags=[names.shown(tag, position) for tag in item.tags],
        telemetry=_numbers(item.telemetry),
        user_telemetry=_numbers(item.user_telemetry),
        workflow=Workflow(steps) if steps else None,
        error=ERASED if failed else None,
        unreadable=ERASED,
    )
    yield Record("item", position, turn, ":".join(stored.outcomes), bare, stored.time)
    for source, outcome in stored.outcomes.items():
        if outcome is not None:
            if outcome.agents:
                renamed = {agents[name]: part for name, part in outcome.agents.items() if name in agents}
                outcome = evolve(outcome, agents=renamed)
            yield outcome_record(stored, source, without_text(outcome, item=bare))


def outcome_record(stored: StoredItem, source: str, outcome: Outcome) -> Record:
    version = (stored.versions or {}).get(source)
    return Record("outcome", *stored.key, f"{source}:{version}" if version else source, outcome, stored.time)


def _step(agent: str, *, crashed: bool) -> Step:
    return Step(
        agent, "", [Message("assistant", "")], finished=not crashed, error=ERASED if crashed else None
    )


def _numbers(telemetry: Telemetry | None) -> Telemetry | None:
    return telemetry and evolve(telemetry, model=None, trace_id=None, span_id=None)
