"""The evaluator actor: it runs a source's leaves, each where it belongs, and answers the breaker."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from time import perf_counter
from typing import cast

import trio

from evalnest.actors.calls import (
    BatchCaller,
    Caller,
    FunctionCaller,
    MetricCall,
    Progress,
    Submit,
    open_callers,
)
from evalnest.actors.compiled import CompiledSource
from evalnest.actors.messages import Evaluate, Evaluated, Job, JobResult
from evalnest.actors.redaction import check_original, depends_on_redacted, lacks_original
from evalnest.kernel import Call, Dispatcher, Mailbox, MailboxClosed, Place, Ref
from evalnest.model import Cause, Item, Score
from evalnest.model.errors import describe
from evalnest.model.matchers import has_predicate
from evalnest.model.metric import Check, error_score
from evalnest.model.splitting import agent_views

QUICK_JOB = 0.05
"""While jobs take less, the evaluator asks for more than it can run at once, so that they share hops."""
MAX_CAPACITY = 256
TIME_SLICE = 0.005
"""How long inline checks may hold the loop that all sources share."""
LONG_TEXT, MANY_CALLS = 20_000, 100
"""An item past either is checked in a thread."""
SLOW_CHECKS = 0.02
"""After the checks of three items in a row take this long, those of the next thousand run in a thread."""

Inline = list[tuple[int, str, Callable[[Item], Score | None]]]


class _Steps:
    """How a source's leaves are run for one item: some inline, and the others through callers."""

    def __init__(
        self, plan: CompiledSource, callers: list[Caller], in_thread: Submit, lock: "threading.Lock"
    ) -> None:
        self.size, checks = len(plan.leaves), plan.slots(Check)
        self.screens: Inline = [(slot, leaf.name, leaf.screen) for slot, leaf in plan.judged]
        self.checks = [(slot, check) for slot, check in checks if not check.blocking]
        self.inline = [(slot, check.name, check.run) for slot, check in self.checks] + self.screens
        self.callers = callers + [
            FunctionCaller(slot, check, check.run, in_thread) for slot, check in checks if check.blocking
        ]
        self.callers_and_checks = self.callers + [
            FunctionCaller(slot, check, partial(_one_at_a_time, lock, check), in_thread)
            for slot, check in self.checks
        ]

    def inline_with_original(self, progress: Progress, base: int) -> Inline:
        steps: Inline = []
        for slot, check in self.checks:
            run = check.run
            if depends_on_redacted(check, progress.redacted):
                if (original := progress.originals.get(base)) is None:
                    progress.leaves[base + slot] = progress.leaves[base + slot] or lacks_original(check.name)
                    continue
                run = partial(check_original, run, original)
            steps.append((slot, check.name, run))
        return steps + self.screens


class EvaluatorActor:
    """One actor serves all of a source's `concurrency`, since it never waits for any one call.

    When a call fails, it hands back the jobs that it has not begun, so that the breaker decides their fate.
    """

    def __init__(self, plan: CompiledSource, breaker: Ref[Evaluated]) -> None:
        self._plan, self._breaker, self._runtime = plan, breaker, plan.runtime()
        self._steps: dict[CompiledSource, _Steps] = {}
        self._makes_calls = False
        self._batches: list[BatchCaller] = []
        self._capacity = plan.capacity
        self._slow_streak, self._threaded_for = 0.0, 0

    async def __call__(self, mailbox: Mailbox[Evaluate]) -> None:
        self._running: dict[Progress, None] = {}
        self._results: list[JobResult] = []
        async with AsyncExitStack() as stack:
            dispatcher, callers_of = await open_callers(self._plan, self._runtime, stack)
            self._dispatcher = dispatcher
            in_thread, lock = dispatcher.submitter(Place.THREAD), threading.Lock()
            self._steps = {
                plan: _Steps(plan, callers_of(plan), in_thread, lock) for plan in self._plan.variants
            }
            callers = [caller for steps in self._steps.values() for caller in steps.callers]
            self._batches = [caller for caller in callers if isinstance(caller, BatchCaller)]
            self._makes_calls = bool(callers)
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._collect, dispatcher, mailbox)
                    for batch in self._batches:
                        nursery.start_soon(batch.flush_when_due)
                    async for message in mailbox:
                        await self._evaluate(message)
                    nursery.cancel_scope.cancel()
            except Exception:
                self._running.clear()  # one of them may be the cause, so they are not handed back
                raise
            finally:
                self._end(cast("list[MetricCall]", dispatcher.collect()))  # answers in time still count
                self._results += [progress.result(None) for progress in self._running]
                with suppress(MailboxClosed):
                    self._answer()

    async def _evaluate(self, message: Evaluate) -> None:
        now, started = trio.current_time(), perf_counter()
        yield_at = started + TIME_SLICE
        for job in message.jobs:
            plan = self._plan.for_item(job.key)
            if is_quick(plan, job.item) and not (job.leaves or job.guardrail or self._threaded_for):
                leaves, ended = run_checks(plan, job.item), perf_counter()
                self._results.append(JobResult(job, leaves, (), ended - started))
            else:
                progress, ended = self._begin(job, plan, now, message.calls), perf_counter()
                if job.guardrail is not None:
                    self._tell(progress)
                if progress.calls:
                    self._running[progress] = None
                else:
                    self._results.append(progress.result(ended - started))
            if ended - started > SLOW_CHECKS or self._slow_streak:
                self._note_speed(ended - started)
            if ended > yield_at:
                self._answer()
                await trio.lowlevel.checkpoint()
                yield_at = (ended := perf_counter()) + TIME_SLICE
            started = ended
        if message.flush:
            for batch in self._batches:
                batch.flush()
            if message.jobs and message.jobs[0].guardrail is not None:
                self._dispatcher.advance(_is_urgent)
        if not (self._makes_calls and message.calls):
            self._adapt(quick=not self._makes_calls)
        self._answer()

    def _begin(self, job: Job, plan: CompiledSource, now: float, calls: bool) -> Progress:
        """Run the job's inline checks, and submit its calls."""
        item, steps = job.item, self._steps[plan]
        leaves: list[Score | None] = [None] * steps.size
        progress, views = Progress(job, now, leaves), [item]
        try:
            threaded = steps.checks and (
                (self._threaded_for or _may_block(item)) if calls else has_predicate(item)
            )
            parts = None if item.workflow is None else agent_views(item)
            if item.redacted:
                progress.redacted = item.redacted
                progress.originals = _originals(job, len(parts or ()), steps.size)
        except Exception as error:
            leaves[:] = plan.skipped_leaves(Cause.ERROR, f"bad item: {describe(error)}")
            return progress
        if parts:
            progress.agents = tuple(parts)
            views += parts.values()
            leaves *= len(views)
        if job.leaves:
            leaves[: len(job.leaves)] = job.leaves
        callers = (steps.callers_and_checks if threaded else steps.callers) if calls else ()
        base = 0
        for view in views:
            inline = steps.inline_with_original(progress, base) if progress.redacted else steps.inline
            for slot, name, run in steps.screens if threaded else inline:
                if leaves[base + slot] is None:
                    try:
                        leaves[base + slot] = run(view)
                    except Exception as error:
                        leaves[base + slot] = error_score(error, name)
            for caller in callers:
                caller.submit(progress, view, base)
            base += steps.size
        return progress

    async def _collect(self, dispatcher: Dispatcher, mailbox: Mailbox[Evaluate]) -> None:
        while True:
            if self._end(cast("list[MetricCall]", await dispatcher.finished())):
                self._withdraw(dispatcher)
                self._results += hand_back(mailbox)
            self._answer()

    def _end(self, calls: Sequence[MetricCall]) -> bool:
        """Take the calls' scores. Returns whether one failed in a way that the breaker counts."""
        now, counted = trio.current_time(), self._plan.failure_causes
        failed, began = False, now
        for call in calls:
            first = call.progress  # it alone speaks for a batch, so that one failed call is one failure
            first.called = True
            for score in call.caller.read(call):
                if score.cause in counted:
                    first.failure, failed = score.reason, True
            if first.began < began:
                began = first.began
            self._release(call, now)
        self._capacity = self._plan.capacity if failed else self._capacity
        self._adapt(quick=now - began <= QUICK_JOB and not failed)
        return failed

    def _withdraw(self, dispatcher: Dispatcher) -> None:
        """Take back the calls that wait for a worker, unless another call of their job was made."""
        for batch in self._batches:
            batch.flush()
        calls = cast("list[MetricCall]", dispatcher.withdraw())
        waiting = Counter(progress for call in calls for progress in call.jobs)
        begun = {progress for progress, count in waiting.items() if progress.called or progress.calls > count}
        for call in calls:
            if begun.isdisjoint(call.jobs):
                self._release(call, trio.current_time())
            else:
                call.caller.dispatch(call)

    def _release(self, call: MetricCall, now: float) -> None:
        for progress in call.batch or (call.progress,):
            progress.calls -= 1
            if progress.job.guardrail is not None:
                self._tell(progress)
            if not progress.calls and self._running.pop(progress, True) is None:
                self._results.append(progress.result(now - progress.began))

    def _tell(self, progress: Progress) -> None:
        """One leaf may decide a guardrail, long before the job's last."""
        job = progress.job
        assert job.guardrail is not None
        job.guardrail.advance(self._plan.name, job.key, progress.leaves, job.redaction)

    def _adapt(self, *, quick: bool) -> None:
        wanted = self._capacity * 2 if quick else self._capacity // 2
        self._capacity = max(self._plan.capacity, min(wanted, MAX_CAPACITY))

    def _answer(self) -> None:
        if self._results:
            results, self._results = self._results, []
            self._breaker.send_nowait(Evaluated(results, self._capacity))

    def _note_speed(self, seconds: float) -> None:
        if self._threaded_for:
            self._threaded_for -= 1
        else:
            self._slow_streak = self._slow_streak * 0.95 + (seconds > SLOW_CHECKS)
            if self._slow_streak > 2:
                self._threaded_for, self._slow_streak = 1000, 1.0
            elif self._slow_streak < 0.01:
                self._slow_streak = 0.0


def hand_back(mailbox: Mailbox[Evaluate]) -> list[JobResult]:
    """Empty an evaluator's mailbox, and return its jobs as not run."""
    return [JobResult(job, job.leaves) for message in mailbox.drain() for job in message.jobs]


def is_quick(plan: CompiledSource, item: Item) -> bool:
    """Whether the source has only checks that run inline, and would run them so on this item."""
    if not plan.only_checks:
        return False
    try:
        return item.workflow is None and not item.redacted and not _may_block(item)
    except Exception:  # a malformed item, which the evaluator skips
        return False


def run_checks(plan: CompiledSource, item: Item) -> tuple[Score, ...]:
    """The leaves of a source that `is_quick`, from any thread."""
    scores = []
    for check in plan.only_checks:
        try:
            scores.append(check.run(item))
        except Exception as error:
            scores.append(error_score(error, check.name))
    return tuple(scores)


def _is_urgent(call: Call) -> bool:
    return any(progress.job.guardrail is not None for progress in cast("MetricCall", call).jobs)


def _originals(job: Job, parts: int, size: int) -> dict[int, Item]:
    if job.original is None:
        return {}
    views = [job.original, *agent_views(job.original).values()]
    return {
        size * number: view for number, view in enumerate(views if len(views) == 1 + parts else views[:1])
    }


def _may_block(item: Item) -> bool:
    """Whether checking it may take long, because it is large or holds a user's predicate."""
    text, calls = len(item.response or ""), len(item.tool_calls or ())
    if item.expected_output is not None:
        text += len(item.expected_output)
    if item.expected_calls is None and item.expected_state is None:
        return text > LONG_TEXT or calls > MANY_CALLS
    return text > LONG_TEXT or calls + len(item.expected_calls or ()) > MANY_CALLS or has_predicate(item)


def _one_at_a_time(lock: "threading.Lock", check: Check, item: Item) -> Score:
    """Checks need the GIL, so a second thread of them would only take it from other sources."""
    if has_predicate(item):  # it may hang, and must not do so with the lock
        return check.run(item)
    with lock:
        return check.run(item)
