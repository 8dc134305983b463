"""One judge's findings on one item: from the cache, or from as few requests as will do."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio
from attrs import frozen

from evalnest.llm.caller import Caller, Lost
from evalnest.metrics.judged import evidence
from evalnest.metrics.judged.cache import VerdictCache
from evalnest.metrics.judged.parsing import read_rulings
from evalnest.metrics.judged.prompt import form_for, group
from evalnest.metrics.judged.rubrics import Rubric, Ruling
from evalnest.model import Cause, Item, Usage

FREE = Usage(0, 0, 0.0)
LEAST_ROOM = 4096
T = TypeVar("T")
R = TypeVar("R")


@frozen
class Finding:
    outcome: Ruling | Lost
    usage: Usage | None
    """The rubric's share of the requests that asked about it. None where no request was answered."""
    cached: bool = False


class Voter:
    def __init__(self, caller: Caller, number: int, *, combine: bool) -> None:
        judge = caller.judge
        self.model = judge.model
        self._caller, self._combine = caller, combine
        self._cache = None if judge.cache is None else VerdictCache(judge.cache, judge, number)

    async def find(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Finding]:
        if self._cache is None:
            return await self._ask(item, rubrics)
        places = self._cache.places(item, rubrics)
        known = await self._cache.read(places)
        findings = await self._ask(item, [rubric for rubric in rubrics if rubric not in known])
        if fresh := {r: found.outcome for r, found in findings.items() if isinstance(found.outcome, Ruling)}:
            await self._cache.write(places, fresh)
        return findings | {rubric: Finding(ruling, FREE, cached=True) for rubric, ruling in known.items()}

    async def _ask(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Finding]:
        groups = group(rubrics, combine=self._combine)
        answered = await at_once(lambda together: self._ask_together(item, together), groups)
        return {rubric: finding for findings in answered for rubric, finding in findings.items()}

    async def _ask_together(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Finding]:
        """A reply that is cut off gets one more try, and so do the criteria without a valid verdict."""
        rulings: dict[Rubric, Ruling] = {}
        bill: dict[Rubric, Usage] = {}
        waiting, room, again, lost = tuple(rubrics), None, False, None
        try:
            while waiting:
                form = form_for(waiting)
                shown = evidence.render(item, frozenset().union(*[rubric.evidence for rubric in waiting]))
                answer = await self._caller.call(form.prompt(shown, again=again, room=room))
                if answer.usage:
                    for rubric, share in zip(waiting, _split(answer.usage, len(waiting)), strict=True):
                        bill[rubric] = bill[rubric] + share if rubric in bill else share
                if answer.refusal:
                    raise Lost(Cause.UNUSABLE, f"judge {self.model}: {answer.refusal}")
                if answer.truncated:  # even valid JSON in it may be a draft from unfinished reasoning
                    if room:
                        raise Lost(Cause.UNUSABLE, f"judge {self.model}: its reply was truncated twice")
                    room = max(LEAST_ROOM, 2 * ((answer.usage and answer.usage.output_tokens) or 0))
                    continue
                rulings |= read_rulings(answer.text, form.rubrics, shown)
                waiting = tuple([rubric for rubric in waiting if rubric not in rulings])
                if waiting and again:
                    why = f"no valid verdict in two replies; the last began {answer.text[:120]!r}"
                    raise Lost(Cause.UNUSABLE, f"judge {self.model}: {why}")
                again = True
        except Lost as error:
            lost = error
        outcomes: dict[Rubric, Ruling | Lost] = {**(dict.fromkeys(waiting, lost) if lost else {}), **rulings}
        return {rubric: Finding(outcome, bill.get(rubric)) for rubric, outcome in outcomes.items()}


def _split(usage: Usage, parts: int) -> list[Usage]:
    """Even shares, in whole tokens that add up exactly."""
    cost = None if usage.cost is None else usage.cost / parts

    def share(tokens: int | None, index: int) -> int | None:
        return None if tokens is None else (tokens + index) // parts

    return [Usage(share(usage.input_tokens, i), share(usage.output_tokens, i), cost) for i in range(parts)]


async def at_once(function: Callable[[T], Awaitable[R]], arguments: Sequence[T]) -> list[R]:
    """The result for each argument, in order. The usual single call needs no task."""
    if len(arguments) <= 1:
        return [await function(argument) for argument in arguments]
    results: dict[int, R] = {}

    async def run(index: int) -> None:
        results[index] = await function(arguments[index])

    async with trio.open_nursery() as nursery:
        for index in range(len(arguments)):
            nursery.start_soon(run, index)
    return [results[index] for index in range(len(arguments))]
