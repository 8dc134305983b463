"""What a response may rest on, and the part of it that bears on one claim."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from evalnest.model import Item, ToolCall, ToolOutcome
from evalnest.providers.local import records
from evalnest.providers.local.records import Record
from evalnest.providers.local.values import known_keys
from evalnest.providers.local.words import content_words, lines, sentences

PREMISE_WORDS = 100
"""How much evidence the model reads for one claim."""
REPEAT_WEIGHT = 0.15
"""What a word counts for once an earlier passage has covered it."""
MAX_ARGUMENT_WORDS = 4
INSTRUCTIONS = "the instructions"


class Passage(NamedTuple):
    """A sentence of prose, or the statements of one record."""

    source: str
    parts: tuple[str, ...]
    is_record: bool = False

    def quote(self, wanted: frozenset[str]) -> str:
        """A record is cut down to what it is about and the statements that share the most with a claim."""
        if not self.is_record:
            return self.parts[0]
        shared = [len(wanted & terms(part)) + (at == 0) for at, part in enumerate(self.parts)]
        kept, room = [], PREMISE_WORDS
        for at in sorted(range(len(shared)), key=lambda at: -shared[at]):
            if shared[at] and (room := room - len(self.parts[at].split())) >= 0:
                kept.append(at)
        return ", ".join(self.parts[at] for at in sorted(kept))


class Premise(NamedTuple):
    text: str
    best: Passage
    """The passage that shares the most with the claim."""


class Grounds:
    """An item's context and tool results and, beside either, its system messages. All of it is searched."""

    def __init__(self, item: Item) -> None:
        messages = item.messages or ()
        calls = [call for message in messages for call in message.calls]
        results = {call.result for call in calls}
        passages = [
            passage
            for number, text in enumerate(item.passages, 1)
            for passage in _read(text, f"passage {number}" if len(item.passages) > 1 else "the context")
        ]
        for call in calls:
            passages += _read(call.result or "", f"the result of {call.name}", _request(call))
        for message in messages:
            if message.role == "tool" and message.text and message.text not in results:
                passages += _read(message.text, "a tool's result")
        for message in messages if passages else ():
            if message.role == "system":
                passages += _read(message.text or "", INSTRUCTIONS)
        self.passages = list(dict.fromkeys(passages))
        self.is_partial = any(
            c.result is None and c.outcome is not ToolOutcome.NOT_RUN for c in calls
        ) or any(message.role == "tool" and message.extras for message in messages)
        """Whether some result was not captured as text, so that a claim may rest on what is missing."""
        self._said = [message.text or "" for message in messages if message.role == "user"] or [
            item.query or ""
        ]

    @cached_property
    def index(self) -> Mapping[str, list[int]]:
        """For each word and value, the passages that hold it."""
        index = defaultdict(list)
        for position, passage in enumerate(self.passages):
            for term in terms(" , ".join(passage.parts)):
                index[term].append(position)
        return dict(index)

    @cached_property
    def keys(self) -> set[str]:
        """The values that the grounds state."""
        return {key for passage in self.passages for key in known_keys(" , ".join(passage.parts))}

    @cached_property
    def users_keys(self) -> set[str]:
        """The values that the user gave. They prove nothing, but the agent did not invent them."""
        return {key for text in self._said for key in known_keys(text)}

    @cached_property
    def has_records(self) -> bool:
        return any(passage.is_record for passage in self.passages)

    def premise(self, claim: str) -> Premise:
        """The passages that together cover most of the claim's rarer words, in their own order."""
        wanted = terms(claim)
        shared: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for term in sorted(wanted & self.index.keys()):
            rarity = math.log(1 + len(self.passages) / len(self.index[term]))
            for position in self.index[term]:
                shared[position][term] = rarity
        covered: set[str] = set()

        def gain(position: int) -> tuple[float, int]:
            found = shared.get(position, {}).items()
            return sum([rarity * (REPEAT_WEIGHT if t in covered else 1) for t, rarity in found]), -position

        short = len(self.passages) <= PREMISE_WORDS and not self.has_records and self._fits_whole()
        candidates = range(len(self.passages)) if short else sorted(shared, key=gain)[-PREMISE_WORDS:] or [0]
        quotes = {position: self.passages[position].quote(wanted) for position in candidates}
        chosen: dict[int, str] = {}
        room = PREMISE_WORDS
        while quotes := {at: quote for at, quote in quotes.items() if len(quote.split()) <= room}:
            best = max(quotes, key=gain)
            # Records look alike, so one that adds nothing only offers the model a wrong value to match.
            if chosen and self.has_records and shared[best].keys() <= covered:
                break
            chosen[best] = quotes.pop(best)
            room -= len(chosen[best].split())
            covered.update(shared.get(best, ()))
        text = " ".join(
            q if q.endswith((".", "!", "?", '"', "”")) else f"{q}." for _, q in sorted(chosen.items())
        )
        return Premise(text, self.passages[next(iter(chosen))])

    def _fits_whole(self) -> bool:
        return sum(len(passage.parts[0].split()) for passage in self.passages) <= PREMISE_WORDS


def terms(text: str) -> frozenset[str]:
    """What a search goes by: stems, and the values that have several spellings."""
    return content_words(text).union(key for key in known_keys(text) if ":" in key or key[2:3] == "-")


def _request(call: ToolCall) -> tuple[str, ...]:
    """What a result answers. Only short arguments of a call that worked count, since the agent wrote them."""
    given = (
        call.arguments
        if isinstance(call.arguments, Mapping) and call.outcome is not ToolOutcome.ERROR
        else {}
    )
    short = [
        records.statement(records.spaced(name), value)
        for name, value in given.items()
        if isinstance(value, str | int | float) and len(str(value).split()) <= MAX_ARGUMENT_WORDS
    ]
    return (f"tool: {records.spaced(call.name)}", *short)


def _read(text: str, source: str, request: tuple[str, ...] = ()) -> Iterator[Passage]:
    whole = records.parse(text)
    for line in [text] if whole is not None else lines(text):
        data = whole if whole is not None else records.parse(line) if line.startswith(("{", "[")) else None
        for each in (
            [line]
            if data is None
            else [data]
            if isinstance(data, str) and " " in data
            else records.records(data)
        ):
            if isinstance(each, Record):
                yield Passage(
                    source, (*each.statements, *[r for r in request if r not in each.statements]), True
                )
            else:
                yield from (Passage(source, (s,)) for part in lines(each) for s in sentences(part))
