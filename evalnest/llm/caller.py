"""One source's calls to one judge: slots, the spend cap, the timeout and retries."""

import math
import random
from typing import Self

import trio
from attrs import evolve

from evalnest.llm.judge import Answer, Connection, Judge, Prompt, Rejected, Throttled
from evalnest.llm.limiter import limiter_for
from evalnest.model import Cause, Outage, UsageError
from evalnest.model.errors import describe

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_PAUSE = 120.0
"""A Retry-After beyond this is an outage: no call is made, and none waits for it."""
CLOSING_TIME = 2.0


class Lost(Exception):
    """A request ended without an answer."""

    def __init__(self, cause: Cause, why: str) -> None:
        self.cause, self.why = cause, why


class Caller:
    def __init__(self, judge: Judge, timeout: float) -> None:
        self.judge = judge
        self._timeout = timeout
        # Providers limit each model apart, and a model that hangs must not take another's slots.
        self._limiter = limiter_for((judge.endpoint, judge.model) if judge.endpoint else judge.account)
        self._connection: Connection | None = None
        self._connecting = trio.Lock()

    async def __aenter__(self) -> Self:
        self.judge.account.join()
        self._limiter.join(self.judge.concurrency)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._limiter.leave(self.judge.concurrency)
        self.judge.account.leave()
        if self._connection:
            with trio.move_on_after(CLOSING_TIME, shield=True):
                await self._connection.aclose()

    async def call(self, prompt: Prompt) -> Answer:
        """The judge's answer, with its cost. Raises `Lost`, and nothing else."""
        judge, size = self.judge, len(prompt.system) + len(prompt.user)
        if size > judge.max_characters:
            why = f"the conversation is too long: {size:,} characters, over the judge's max_characters"
            raise Lost(Cause.UNUSABLE, why)
        tries = 0
        while True:
            try:
                return await self._call_once(prompt, size)
            except Outage as outage:
                tries += 1
                if tries > judge.retries:
                    raise Lost(Cause.OUTAGE, f"judge {judge.model}: {outage}") from outage
                if not (isinstance(outage, Throttled) and outage.seconds):
                    backoff = min(FIRST_BACKOFF * 2 ** (tries - 1), LONGEST_BACKOFF)
                    await trio.sleep(backoff * random.uniform(0.5, 1))
            except Lost:
                raise
            except (Rejected, UsageError) as fatal:
                raise Lost(Cause.ERROR, judge.account.reject(f"judge {judge.model}: {fatal}")) from fatal
            except Exception as error:
                raise Lost(Cause.ERROR, f"judge {judge.model}: {describe(error)}") from error

    async def _call_once(self, prompt: Prompt, size: int) -> Answer:
        judge, account = self.judge, self.judge.account
        connection = self._connection or await self._connect()
        async with self._limiter:
            if not await account.reserve(size, judge.max_cost):
                raise Lost(Cause.BUDGET_SPENT, f"judge {judge.model} has spent its ${judge.max_cost:g}")
            cost = None
            try:
                await self._wait_out_pause()
                self._stop_if_rejected()
                with trio.move_on_after(self._timeout):
                    answer = self._priced(await connection.complete(prompt))
                    cost = self._charge(answer, size)
                    return answer
                if (least := self._charge(Answer(), size)) is not None:
                    account.write_off(size, least)
                raise Lost(Cause.TIMEOUT, f"judge {judge.model} gave no answer in {self._timeout:g} s")
            except Throttled as throttled:
                self._limiter.pause(throttled.seconds)  # before the slot passes to the next caller
                raise
            finally:
                account.settle(size, cost)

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
        if reason := self.judge.account.rejection:
            raise Lost(Cause.ERROR, reason)

    async def _wait_out_pause(self) -> None:
        while (left := self._limiter.pause_left) > 0:
            if left > LONGEST_PAUSE:
                raise Lost(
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

    def _charge(self, answer: Answer, size: int) -> float | None:
        """A server that reports no usage must not be free, or the cap would never be reached."""
        if answer.usage and answer.usage.cost is not None:
            return answer.usage.cost
        if self.judge.max_cost is None or (answer.refusal and not answer.usage):
            return None
        return self.judge.cost(self.judge.model, math.ceil(size / 3), math.ceil(len(answer.text) / 3))
