"""Calls to one model, under its concurrency limit, spend cap, timeout and retries."""

import math
import random
from typing import Self

import trio
from attrs import evolve

from evalnest.llm.budget import CostBudget
from evalnest.llm.cache import ReplyCache
from evalnest.llm.judge import AccessDenied, Answer, Connection, Judge, Prompt, Rejected, Throttled
from evalnest.llm.limiter import limiter_for
from evalnest.model import Cause, EvalnestError, Outage, Usage, UsageError
from evalnest.model.errors import describe

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_PAUSE = 120.0
"""A Retry-After beyond this is an outage: no call is made, and none waits for it."""
PAUSES_PER_TRY = 10
"""While other calls get through a rate limit, this many pauses use up only one retry."""
MOST_ERRORS = 32
"""Calls stop after this many errors without one answer, or twice the concurrency if that is more."""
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
        self._limiter.join(self, self._concurrency)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._limiter.leave(self)
        self.judge.state.leave()
        if self._connection:
            with trio.move_on_after(CLOSE_TIMEOUT, shield=True):
                await self._connection.aclose()

    async def ask(self, prompt: Prompt) -> Answer:
        """The model's answer, with its cost. Every failure is raised as `ModelCallFailed`."""
        judge, size = self.judge, max(prompt.characters, 1)
        if size > judge.max_characters:
            why = f"the conversation is too long: {size:,} characters, over the judge's max_characters"
            raise ModelCallFailed(Cause.UNUSABLE, why)
        state, tries, pauses = judge.state, 0, 0
        answers_at_fault = state.answers
        while True:
            try:
                return await self._try(prompt, size)
            except Outage as outage:
                is_pause = isinstance(outage, Throttled) and outage.seconds > 0
                if is_pause and state.answers > answers_at_fault and pauses < PAUSES_PER_TRY * judge.retries:
                    pauses += 1
                elif (tries := tries + 1) > judge.retries:
                    raise ModelCallFailed(Cause.OUTAGE, f"judge {judge.model}: {outage}") from outage
                answers_at_fault = state.answers
                if is_pause:
                    continue
            except ModelCallFailed:
                raise
            except (Rejected, UsageError) as fatal:
                why = f"judge {judge.model}: {fatal}"
                if not (isinstance(fatal, AccessDenied) and state.answers):
                    raise ModelCallFailed(Cause.ERROR, state.reject(why)) from fatal
                # It worked before, so all calls stop only if this one is denied again and no other succeeds.
                if (tries := tries + 1) > max(judge.retries, 1):
                    is_alone = state.answers > answers_at_fault
                    raise ModelCallFailed(Cause.ERROR, why if is_alone else state.reject(why)) from fatal
                answers_at_fault = state.answers
            except Exception as error:
                why = f"judge {judge.model}: {describe(error)}"
                if state.count_error() >= max(MOST_ERRORS, 2 * judge.concurrency):
                    why = state.reject(f"{why} (every call so far has failed)")
                raise ModelCallFailed(Cause.ERROR, why) from error
            await trio.sleep(min(FIRST_BACKOFF * 2 ** (tries - 1), LONGEST_BACKOFF) * random.uniform(0.5, 1))

    async def _try(self, prompt: Prompt, size: int) -> Answer:
        judge, budget = self.judge, self._budget
        connection = self._connection or await self._connect()
        async with self._limiter.slot(self):
            if (reserved := await budget.reserve(size, "character")) is None:
                raise ModelCallFailed(
                    Cause.BUDGET_SPENT, f"judge {judge.model} has spent its ${judge.max_cost:g}"
                )
            try:
                await self._wait_out_pause()
                self._stop_if_rejected()
                with trio.move_on_after(self._timeout):
                    return await self._complete(connection, prompt, size)
                raise ModelCallFailed(
                    Cause.TIMEOUT, f"judge {judge.model} gave no answer in {self._timeout:g} s"
                )
            except Throttled as throttled:
                self._limiter.pause(throttled.seconds)  # before the slot passes to the next caller
                raise
            finally:
                budget.release(reserved)

    async def _complete(self, connection: Connection, prompt: Prompt, size: int) -> Answer:
        try:
            answer = self._priced(await connection.complete(prompt))
        except trio.Cancelled:  # the provider still bills a call that was given up
            if (least := self._cost(Answer(), size)) is not None:
                self._budget.write_off(size, "character", at_least=least)
            raise
        self.judge.state.count_answer()
        if (cost := self._cost(answer, size)) is not None:
            self._budget.charge(cost, size, "character")
        return answer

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
        read, written = (math.ceil(length / CHARACTERS_PER_TOKEN) for length in (size, len(answer.text)))
        known = answer.usage or NO_USAGE
        return self.judge.cost(self.judge.model, known.input_tokens or read, known.output_tokens or written)
