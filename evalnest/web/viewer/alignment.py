"""Two conversations side by side, and where they first differ."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from attrs import frozen
from rapidfuzz.distance import Indel, Prefix

from evalnest.model import Message, ToolCall
from evalnest.reports.render.transcripts import MessageView, Transcript

TurnPair = tuple[MessageView | None, MessageView | None]


@frozen(kw_only=True)
class Alignment:
    same: Sequence[TurnPair]
    """The opening that both share."""
    rest: Sequence[TurnPair]
    """Its first pair is the first difference."""
    offset: int
    """How many characters the texts of that pair share at their start."""
    what: str
    call: int | None
    """The number of the first call whose name or arguments differ. Wording often differs long before."""
    side: int
    """A conversation that has that call: 1 or 2."""


def align(left: Transcript, right: Transcript) -> Alignment:
    ones, others = list(left.turns()), list(right.turns())
    pairs: list[TurnPair] = list(zip_longest(ones, others))
    at = next((at for at, pair in enumerate(pairs) if _difference(*pair)), len(pairs))
    texts = [(each and each.text) or "" for each in (pairs[at] if at < len(pairs) else ())]
    calls = enumerate(zip_longest(map(_request, left.calls), map(_request, right.calls)), 1)
    call = next((number for number, (one, other) in calls if one != other), None)
    return Alignment(
        same=pairs[:at],
        rest=[*pairs[at : at + 1], *_matched(ones[at + 1 :], others[at + 1 :])],
        offset=Prefix.similarity(*texts) if texts else 0,
        what=_difference(*pairs[at]) if at < len(pairs) else "",
        call=call,
        side=1 if (call or 0) > len(right.calls) else 2,
    )


def _matched(ones: Sequence[MessageView], others: Sequence[MessageView]) -> Iterator[TurnPair]:
    """Messages of the same role that call the same tools share a row, whatever their wording."""
    shapes = [[(each.role, *[call.name for call in each.calls]) for each in side] for side in (ones, others)]
    left = right = 0
    for block in Indel.opcodes(*shapes).as_matching_blocks():
        yield from zip_longest(ones[left : block.a], others[right : block.b])
        left, right = block.a + block.size, block.b + block.size
        yield from zip(ones[block.a : left], others[block.b : right], strict=True)


def _difference(one: MessageView | None, other: MessageView | None) -> str:
    """From the whole messages, since a view may be cut short. Calls' ids and times do not count."""
    if one is None or other is None:
        return "one conversation ends here"
    first, second = (each.message or Message("system", each.text) for each in (one, other))
    if (one.role, first.author) != (other.role, second.author):
        return "who speaks"
    if list(map(_request, first.calls)) != list(map(_request, second.calls)):
        return "the tool calls"
    if (first.text or "") != (second.text or ""):
        return "the text"
    results = [[(call.result, call.outcome) for call in each.calls] for each in (first, second)]
    return "what a tool returned" if results[0] != results[1] else ""


def _request(call: ToolCall) -> tuple[str, object]:
    return call.name, call.arguments
