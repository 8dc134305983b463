"""What a response may rest on, and the part of it that bears on one claim."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from evalnest.metrics.judged.rubrics.tools import lacks_result, media_in_results
from evalnest.model import Item, ToolCall, ToolOutcome
from evalnest.providers.local import records
from evalnest.providers.local.records import JSONRecord
from evalnest.providers.local.values import (
    ValueKind,
    currencies,
    known_keys,
    qualifiers,
    respelled,
    values,
    without_values,
)
from evalnest.providers.local.words import MAX_WORDS, content_words, lines, sentences, tokens

PREMISE_WORDS = 100
"""How much evidence the model reads for one claim."""
REPEAT_WEIGHT = 0.15
"""What a word counts for once an earlier passage has covered it."""
RULE_WEIGHT = 0.5
"""Instructions name every subject in general terms, and must not crowd out the facts."""
MAX_CANDIDATES = 30
MAX_ALIKE = 4
"""A word that more statements of a record share points to none of them."""
MAX_ARGUMENT_WORDS = 4
INSTRUCTIONS = "the instructions"
_DATA_START = re.compile(r"""(?<!\[)(?=\[*\{["']|\[["'])""")


class Passage(NamedTuple):
    """A sentence of prose, or the statements of one record."""

    source: str
    parts: tuple[str, ...]
    is_record: bool = False

    def states(self, claim: str) -> bool:
        """Whether a `label: value` line repeats the field of this record that its label fits best."""
        label, _, given = claim.partition(": ")
        if not self.is_record or not given or any(values(label)) or not (named := content_words(label)):
            return False
        fields = [(content_words(key), value) for key, _, value in (p.partition(": ") for p in self.parts)]
        fitting = [(key, value) for key, value in fields if named <= key]
        fewest = min([len(key) for key, _ in fitting], default=0)
        keys = {value.key for value in values(given)}

        def wording(text: str, key: frozenset[str]) -> list[str]:
            """Small words and order count, as in "under $5" and "Oslo to Rome". The key's may be repeated."""
            words = [word for word in tokens(without_values(text)) if not content_words(word) & key]
            return [*words, *qualifiers(text)]

        return bool(keys or tokens(given)) and any(
            keys <= known_keys(value) and wording(given, key) == wording(value, key)
            for key, value in fitting
            if len(key) == fewest
        )

    def quote(self, claim: str) -> str:
        """A record is cut down to what it is about, and the statements that bear on the claim.

        Those are the ones with its values and the ones that its words point to, which may hold other values.
        """
        if not self.is_record:
            return respelled(self.parts[0], claim)
        keys = known_keys(claim)
        words = {word for word in content_words(claim) if word.isalpha()}
        shared = [words & content_words(part) for part in self.parts]
        rank = [2 * bool(keys & known_keys(part)) for part in self.parts]
        kinds = Counter(map(frozenset, shared))
        for at, found in enumerate(shared):
            if found and kinds[frozenset(found)] <= MAX_ALIKE and not any(found < other for other in kinds):
                rank[at] += 1
        rank[0] += 4
        kept, room = [], MAX_WORDS
        for at in sorted(range(len(rank)), key=lambda at: -rank[at]):
            if rank[at] and (room := room - len(self.parts[at].split())) >= 0:
                kept.append(at)
        return respelled(", ".join(self.parts[at] for at in sorted(kept)), claim)


class Premise(NamedTuple):
    text: str
    best: Passage
    """The passage that shares the most with the claim."""
    is_whole: bool = False
    """Whether it holds all of the context and tool results."""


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
        self.is_partial = (
            any(map(lacks_result, calls))
            or any(message.role == "tool" and message.extras for message in messages)
            or media_in_results(item) is not None
        )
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
    def currencies(self) -> set[str]:
        return currencies(" ".join(part for passage in self.passages for part in passage.parts))

    @cached_property
    def users_keys(self) -> set[str]:
        """The values that the user gave. They prove nothing, but the agent did not invent them."""
        return {key for text in self._said for key in known_keys(text)}

    @cached_property
    def has_records(self) -> bool:
        return any(passage.is_record for passage in self.passages)

    def premise(self, claim: str, subject: str = "") -> Premise:
        """The passages that together cover most of the claim's rarer words, in their own order.

        A claim about a `subject` is held against the records that have the subject's ids, if any has.
        """
        claim = f"{subject} {claim}"
        shared: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for term in sorted(terms(claim) & self.index.keys()):
            rarity = math.log(1 + len(self.passages) / len(self.index[term]))
            for position in self.index[term]:
                is_rule = self.passages[position].source == INSTRUCTIONS
                shared[position][term] = rarity * (RULE_WEIGHT if is_rule else 1)
        covered: set[str] = set()

        def gain(position: int) -> tuple[float, int]:
            found = shared.get(position, {}).items()
            return sum([rarity * (REPEAT_WEIGHT if t in covered else 1) for t, rarity in found]), -position

        anchored = self._records_of(subject)
        best = max(shared or [0], key=gain)
        if self._all_facts and not anchored and self.passages[best].source != INSTRUCTIONS:
            return Premise(respelled(self._all_facts, claim), self.passages[best], is_whole=True)
        candidates = anchored or list(shared) or [0]
        chosen: dict[int, str] = {}
        room = PREMISE_WORDS
        for _ in range(MAX_CANDIDATES):
            if not candidates:
                break
            best = max(candidates, key=gain)
            candidates.remove(best)
            # Records look alike, so one that adds little only offers the model a wrong value to match.
            new = shared[best].keys() - covered
            if chosen and self.has_records and len(new) < 2 and all(map(str.isalpha, new)):
                break
            quote = self.passages[best].quote(claim)
            if len(quote.split()) <= room:
                chosen[best], room = quote, room - len(quote.split())
                covered |= new
        return Premise(_joined(chosen[at] for at in sorted(chosen)), self.passages[next(iter(chosen))])

    @cached_property
    def _all_facts(self) -> str | None:
        """The context and tool results as one text, if the model can read them at once."""
        facts = [", ".join(each.parts) for each in self.passages if each.source != INSTRUCTIONS]
        return _joined(facts) if sum(len(each.split()) for each in facts) <= PREMISE_WORDS else None

    def _records_of(self, subject: str) -> list[int]:
        ids = [terms(value.text) for value in values(subject) if value.kind is ValueKind.ID]
        holders = [
            set.intersection(*[set(self.index.get(term, ())) for term in each]) for each in ids if each
        ]
        return [at for at in sorted(set[int]().union(*holders)) if self.passages[at].is_record]


def _joined(quotes: Iterable[str]) -> str:
    return " ".join(each if each.endswith((".", "!", "?", '"', "”")) else f"{each}." for each in quotes)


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


def _pieces(text: str) -> Iterator[JSONRecord | str]:
    """The records and the prose in a text that is JSON, or holds JSON on some of its lines."""
    if (data := records.parse(text)) is not None:
        yield from [data] if isinstance(data, str) and " " in data else records.records(data)
        return
    for line in lines(text):
        label, *rest = _DATA_START.split(line, maxsplit=1)
        data = records.parse(rest[0]) if rest else None
        if data is None or len(label.split()) > records.MAX_FIELD_WORDS:
            yield line
        else:
            yield from records.records(data, label.strip(" :"))


def _read(text: str, source: str, request: tuple[str, ...] = ()) -> Iterator[Passage]:
    pieces = list(_pieces(text))
    if len(request) > 1 and pieces and isinstance(pieces[0], str):
        pieces[0] = f"{', '.join(request)}, result: {pieces[0]}"
    for piece in pieces:
        if isinstance(piece, JSONRecord):
            asked = [each for each in request if each not in piece.statements]
            yield Passage(source, (*piece.statements, *asked), is_record=True)
        else:
            yield from (Passage(source, (each,)) for line in lines(piece) for each in sentences(line))
