"""One judge's votes on an item's rubrics: from the cache, or from as few requests as possible."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio
from attrs import frozen

from evalnest.llm.client import NO_USAGE, ModelCallFailed, ModelClient
from evalnest.metrics.judged import evidence
from evalnest.metrics.judged.cache import VerdictCache
from evalnest.metrics.judged.parsing import read_results
from evalnest.metrics.judged.prompt import group, template_for
from evalnest.metrics.judged.rubrics import Rubric, RubricResult
from evalnest.model import Cause, Item, Usage

MIN_OUTPUT_TOKENS = 4096
"""The least output limit for the retry of a reply that was cut off."""
T = TypeVar("T")
R = TypeVar("R")


@frozen
class Vote:
    outcome: RubricResult | ModelCallFailed
    usage: Usage | None
    """The rubric's share of the requests that asked about it. None where no request was answered."""
    cached: bool = False
    reply: str = ""
    """The judge's last reply, where it held no valid verdict."""


class RubricScorer:
    def __init__(self, client: ModelClient, number: int, *, combine: bool) -> None:
        self.model = client.judge.model
        self._client, self._combine = client, combine
        self._cache = VerdictCache(client.cache, client.judge, number) if client.cache else None

    async def score(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Vote]:
        if self._cache is None:
            return await self._ask(item, rubrics)
        keys = self._cache.keys(item, rubrics)
        known = await self._cache.read(keys)
        votes = await self._ask(item, [rubric for rubric in rubrics if rubric not in known])
        if fresh := {
            r: found.outcome for r, found in votes.items() if isinstance(found.outcome, RubricResult)
        }:
            await self._cache.write(keys, fresh)
        return votes | {rubric: Vote(result, NO_USAGE, cached=True) for rubric, result in known.items()}

    async def _ask(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Vote]:
        groups = group(rubrics, combine=self._combine)
        answered = await gather(lambda together: self._ask_together(item, together), groups)
        return {rubric: vote for votes in answered for rubric, vote in votes.items()}

    async def _ask_together(self, item: Item, rubrics: Sequence[Rubric]) -> dict[Rubric, Vote]:
        """A reply that is cut off gets one more try, and so do the criteria without a valid verdict."""
        results: dict[Rubric, RubricResult] = {}
        usage: dict[Rubric, Usage] = {}
        waiting, max_tokens, again, failure, reply = tuple(rubrics), None, False, None, ""
        try:
            while waiting:
                template = template_for(waiting)
                shown = evidence.render(item, frozenset().union(*[rubric.evidence for rubric in waiting]))
                answer = await self._client.ask(
                    template.prompt(shown, again=again, max_output_tokens=max_tokens)
                )
                reply = answer.text or reply
                if answer.usage:
                    for rubric, share in zip(waiting, _split(answer.usage, len(waiting)), strict=True):
                        usage[rubric] = usage[rubric] + share if rubric in usage else share
                if answer.refusal:
                    raise ModelCallFailed(Cause.UNUSABLE, f"judge {self.model}: {answer.refusal}")
                if answer.truncated:  # even valid JSON in it may be a draft from unfinished reasoning
                    if max_tokens:
                        raise ModelCallFailed(
                            Cause.UNUSABLE, f"judge {self.model}: its reply was truncated twice"
                        )
                    max_tokens = max(
                        MIN_OUTPUT_TOKENS, 2 * ((answer.usage and answer.usage.output_tokens) or 0)
                    )
                    continue
                results |= read_results(answer.text, template.rubrics, shown)
                waiting = tuple([rubric for rubric in waiting if rubric not in results])
                if waiting and again:
                    why = f"no valid verdict in two replies; the last began {answer.text[:120]!r}"
                    raise ModelCallFailed(Cause.UNUSABLE, f"judge {self.model}: {why}")
                again = True
        except ModelCallFailed as error:
            failure = error
        votes = {rubric: Vote(failure, usage.get(rubric), reply=reply) for rubric in waiting if failure}
        return votes | {rubric: Vote(result, usage.get(rubric)) for rubric, result in results.items()}


def _split(usage: Usage, parts: int) -> list[Usage]:
    """Even shares, in whole tokens that add up exactly."""
    cost = None if usage.cost is None else usage.cost / parts

    def share(tokens: int | None, index: int) -> int | None:
        return None if tokens is None else (tokens + index) // parts

    return [Usage(share(usage.input_tokens, i), share(usage.output_tokens, i), cost) for i in range(parts)]


async def gather(function: Callable[[T], Awaitable[R]], arguments: Sequence[T]) -> list[R]:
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
