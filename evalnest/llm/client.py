"""Calls to one model, under its concurrency limit, spend cap, timeout and retries."""

import math
import random
from typing import Self

import trio
from attrs import evolve

from evalnest.llm.budget import CostBudget
from evalnest.llm.cache import ReplyCache, cache_key
from evalnest.llm.judge import Answer, Connection, Judge, Prompt, Rejected, Throttled
from evalnest.llm.limiter import limiter_for
from evalnest.model import Cause, EvalnestError, Outage, Usage, UsageError
from evalnest.model.errors import describe

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_PAUSE = 120.0
"""A Retry-After beyond this is an outage: no call is made, and none waits for it."""
CLOSE_TIMEOUT = 2.0
CHARACTERS_PER_TOKEN = 3
"""For estimating the cost of a call whose server reports no usage."""
NO_USAGE = Usage(0, 0, 0.0)


class ModelCallFailed(EvalnestError):
    """A call ended without an answer. `cause` is the cause of the skip that it leads to."""

    def __init__(self, cause: Cause, why: str) -> None:
        super().__init__(why)
        self.cause, self.why = cause, why


class ModelClient:
    """Asks `judge` any prompt, on trio, inside `async with`.

    `timeout` bounds each try, not counting the wait for a slot. `budget` and `concurrency` replace the
    judge's own, for a client that has only a share of them.
    """

    def __init__(
        self,
        judge: Judge,
        timeout: float,
        *,
        budget: CostBudget | None = None,
        concurrency: int | None = None,
    ) -> None:
        self.judge = judge
        self.cache = None if judge.cache is None else ReplyCache(judge.cache)
        self._timeout, self._budget = timeout, budget or judge.budget
        self._concurrency = concurrency or judge.concurrency
        # One limiter per model: providers limit each apart, and one that hangs must not block another.
        self._limiter = limiter_for((judge.endpoint, judge.model) if judge.endpoint else judge.state.id)
        self._connection: Connection | None = None
        self._connecting = trio.Lock()

    async def __aenter__(self) -> Self:
        self.judge.state.join()
        self._limiter.join(self._concurrency)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._limiter.leave(self._concurrency)
        self.judge.state.leave()
        if self._connection:
            with trio.move_on_after(CLOSE_TIMEOUT, shield=True):
                await self._connection.aclose()

    async def ask_cached(self, prompt: Prompt, *, sample: int = 0) -> Answer:
        """`ask`, through the judge's cache if it has one. Each `sample` of a prompt has its own entry."""
        if self.cache is None:
            return await self.ask(prompt)
        key = cache_key([self.judge.endpoint, self.judge.fingerprint, sample], prompt.messages, prompt.schema)
        if isinstance(text := (await self.cache.read([key])).get(key), str):
            return Answer(text, NO_USAGE)
        answer = await self.ask(prompt)
        if answer.text and not (answer.truncated or answer.refusal):
            await self.cache.write({key: answer.text})
        return answer

    async def ask(self, prompt: Prompt) -> Answer:
        """The model's answer, with its cost. Every failure is raised as `ModelCallFailed`."""
        judge, size = self.judge, max(prompt.characters, 1)
        if size > judge.max_characters:
            why = f"the conversation is too long: {size:,} characters, over the judge's max_characters"
            raise ModelCallFailed(Cause.UNUSABLE, why)
        tries = 0
        while True:
            try:
                return await self._try(prompt, size)
            except Outage as outage:
                tries += 1
                if tries > judge.retries:
                    raise ModelCallFailed(Cause.OUTAGE, f"judge {judge.model}: {outage}") from outage
                if not (isinstance(outage, Throttled) and outage.seconds):
                    backoff = min(FIRST_BACKOFF * 2 ** (tries - 1), LONGEST_BACKOFF)
                    await trio.sleep(backoff * random.uniform(0.5, 1))
            except ModelCallFailed:
                raise
            except (Rejected, UsageError) as fatal:
                raise ModelCallFailed(
                    Cause.ERROR, judge.state.reject(f"judge {judge.model}: {fatal}")
                ) from fatal
            except Exception as error:
                raise ModelCallFailed(Cause.ERROR, f"judge {judge.model}: {describe(error)}") from error

    async def _try(self, prompt: Prompt, size: int) -> Answer:
        judge, budget = self.judge, self._budget
        connection = self._connection or await self._connect()
        async with self._limiter:
            if (reserved := await budget.reserve(size, "character")) is None:
                raise ModelCallFailed(
                    Cause.BUDGET_SPENT, f"judge {judge.model} has spent its ${judge.max_cost:g}"
                )
            try:
                await self._wait_out_pause()
                self._stop_if_rejected()
                with trio.move_on_after(self._timeout):
                    answer = self._priced(await connection.complete(prompt))
                    if (cost := self._cost(answer, size)) is not None:
                        budget.charge(cost, size, "character")
                    return answer
                if (least := self._cost(Answer(), size)) is not None:
                    budget.write_off(size, "character", at_least=least)
                raise ModelCallFailed(
                    Cause.TIMEOUT, f"judge {judge.model} gave no answer in {self._timeout:g} s"
                )
            except Throttled as throttled:
                self._limiter.pause(throttled.seconds)  # before the slot passes to the next caller
                raise
            finally:
                budget.release(reserved)

    async def _connect(self) -> Connection:
        async with self._connecting:
            self._stop_if_rejected()
            if self._connection is None:
                await trio.to_thread.run_sync(
                    self._prepare, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
                self._connection = await self.judge.connect()
            return self._connection

    def _prepare(self) -> None:
        self.judge.check()
        self.judge.load()

    def _stop_if_rejected(self) -> None:
        if reason := self.judge.state.rejection:
            raise ModelCallFailed(Cause.ERROR, reason)

    async def _wait_out_pause(self) -> None:
        while (left := self._limiter.pause_left) > 0:
            if left > LONGEST_PAUSE:
                raise ModelCallFailed(
                    Cause.OUTAGE, f"judge {self.judge.model} asked for no calls in the next {left:.0f} s"
                )
            await trio.sleep(left)

    def _priced(self, answer: Answer) -> Answer:
        usage = answer.usage
        if not usage or usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
            return answer
        tokens = usage.input_tokens, usage.output_tokens, answer.cached_tokens
        cost = self.judge.cost(answer.model, *tokens) if answer.model else None
        if cost is None:
            cost = self.judge.cost(self.judge.model, *tokens)
        return evolve(answer, usage=evolve(usage, cost=cost))

    def _cost(self, answer: Answer, size: int) -> float | None:
        """What a call counts against the cap. Without usage it is estimated, so that the cap still holds."""
        if answer.usage and answer.usage.cost is not None:
            return answer.usage.cost
        if self.judge.max_cost is None or (answer.refusal and not answer.usage):
            return None
        tokens = [math.ceil(characters / CHARACTERS_PER_TOKEN) for characters in (size, len(answer.text))]
        return self.judge.cost(self.judge.model, *tokens)
