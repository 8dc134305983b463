import contextvars
import threading
from functools import partial

import anyio
import pytest
import trio
from hosts import on_every_loop
from trio.testing import wait_all_tasks_blocked

from evalnest.kernel import (
    Call,
    CallNotMade,
    CallTimedOut,
    Place,
    Promise,
    Signal,
    dispatch,
    open_background,
    open_dispatcher,
    place_of,
)


async def finish(dispatcher, calls):
    """Submit the calls, and return them in the order in which they end."""
    for call in calls:
        dispatcher.submitter(place_of(call.function))(call)
    ended = []
    while len(ended) < len(calls):
        ended += await dispatcher.finished()
    return ended


async def thread_of_coroutine(_):
    return threading.get_ident()


@on_every_loop
def test_coroutines_run_on_the_hosts_loop_and_plain_functions_in_threads(run):
    async def kernel():
        functions = [thread_of_coroutine, partial(thread_of_coroutine), lambda _: thread_of_coroutine(_)]
        return [await dispatch(each, None) for each in [*functions, lambda _: threading.get_ident()]]

    async def main():
        async with open_background(kernel) as threads:
            return await threads.result()

    assert [thread == threading.get_ident() for thread in run(main)] == [True, True, True, False]


async def test_slow_calls_get_every_worker_at_once(autojump_clock):
    async with open_dispatcher(concurrency=100) as dispatcher:
        await finish(dispatcher, [Call(trio.sleep, 9) for _ in range(100)])
    assert trio.current_time() == 9


async def test_concurrency_is_bounded_and_the_wait_for_a_worker_is_not_timed(autojump_clock):
    async with open_dispatcher(concurrency=3, timeout=10) as dispatcher:
        calls = await finish(dispatcher, [Call(trio.sleep, 9) for _ in range(12)])
    assert {(call.error, call.elapsed) for call in calls} == {(None, 9)}
    assert trio.current_time() == 4 * 9


async def test_a_stuck_call_holds_up_no_other(autojump_clock):
    stuck, *quick = [Call(trio.sleep, seconds) for seconds in (100, 1, 1, 1)]
    async with open_dispatcher(concurrency=2, timeout=10) as dispatcher:
        assert await finish(dispatcher, [stuck, *quick]) == [*quick, stuck]
    assert (type(stuck.error), stuck.elapsed) == (CallTimedOut, 10)


async def test_the_calls_behind_a_failure_can_be_withdrawn_before_they_start():
    failing, *rest = calls = [Call(lambda number: 1 / number, number) for number in range(4)]
    async with open_dispatcher(concurrency=1) as dispatcher:
        for call in calls:
            dispatcher.submitter(Place.THREAD)(call)
        assert await dispatcher.finished() == [failing]
        assert dispatcher.withdraw() == rest
    assert isinstance(failing.error, ZeroDivisionError)
    assert [call.value for call in rest] == [None] * 3


async def test_a_cancelled_wait_loses_no_call(autojump_clock):
    async with open_dispatcher(concurrency=1) as dispatcher:
        dispatcher.submitter(Place.HOST)(call := Call(trio.sleep, 5))
        with trio.move_on_after(1):
            await dispatcher.finished()
        await trio.sleep(10)
        assert await dispatcher.finished() == [call]


async def test_an_exit_inside_a_call_is_only_that_calls_error():
    def exits(code):
        raise SystemExit(code)

    with pytest.raises(RuntimeError, match="SystemExit"):
        await dispatch(exits, 3)


async def test_calls_that_share_a_worker_do_not_share_context_variables():
    variable = contextvars.ContextVar("variable")
    variable.set("the caller's")

    def swap(value):
        seen = variable.get()
        variable.set(value)
        return seen

    async def swap_async(value):
        return swap(value)

    async with open_dispatcher(concurrency=1) as dispatcher:
        calls = await finish(dispatcher, [Call(function, "changed") for function in [swap, swap_async] * 3])
    assert {call.value for call in calls} == {"the caller's"}


@on_every_loop
def test_leaving_the_block_cancels_coroutines_and_waits_for_their_clean_up(run):
    started, cleaned = Promise(), []

    async def hangs(_):
        try:
            started.resolve(None)
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            cleaned.append(True)

    async def kernel():
        async with open_dispatcher(concurrency=1) as dispatcher, trio.open_nursery() as nursery:
            nursery.start_soon(finish, dispatcher, [Call(hangs, None)])
            await started.wait()
            nursery.cancel_scope.cancel()
        return list(cleaned)

    async def main():
        async with open_background(kernel) as result:
            return await result.result()

    assert run(main) == [True]


async def test_calls_are_refused_while_64_threads_are_stuck_and_made_again_afterwards(mock_clock):
    released, started, signal = threading.Event(), [], Signal()

    def blocks(number):
        started.append(number)
        signal.notify()
        return released.wait()

    async def time_out_two_rounds():
        for count in (32, 64):
            await signal.until(lambda count=count: len(started) == count)
            mock_clock.jump(10)

    async with open_dispatcher(concurrency=32, timeout=10) as dispatcher, trio.open_nursery() as nursery:
        nursery.start_soon(time_out_two_rounds)
        try:
            stuck = await finish(dispatcher, [Call(blocks, number) for number in range(70)])
            assert [type(call.error) for call in stuck] == [CallTimedOut] * 64 + [CallNotMade] * 6
        finally:
            released.set()
        call = Call(str, 1)
        while call.value is None:
            await wait_all_tasks_blocked(0.001)
            (call,) = await finish(dispatcher, [Call(str, 1)])
    assert {call.value for call in stuck} == {None}


@pytest.mark.parametrize("ending", ["timeout", "close"])
async def test_an_abandoned_thread_cannot_restart_its_timeout(mock_clock, ending):
    before, abandoned, after = Promise(), threading.Event(), Promise()

    def turns(_):
        before.resolve(call.restart_timeout())
        abandoned.wait()
        after.resolve(call.restart_timeout())

    call = Call(turns, None)
    async with open_dispatcher(concurrency=1, timeout=10) as dispatcher, trio.open_nursery() as nursery:
        nursery.start_soon(finish, dispatcher, [call])
        await before.wait()
        if ending == "timeout":
            mock_clock.jump(10)
        else:
            nursery.cancel_scope.cancel()
    abandoned.set()
    assert (await before.result(), await after.result()) == (True, False)


async def test_restarting_the_timeout_gives_each_step_the_whole_of_it(autojump_clock):
    async def steps(call_and_durations):
        position, durations = call_and_durations
        for duration in durations:
            assert calls[position].restart_timeout()
            await trio.sleep(duration)

    calls = [Call(steps, (0, [9, 9, 9])), Call(steps, (1, [9, 11]))]
    async with open_dispatcher(concurrency=1, timeout=10) as dispatcher:
        for call in calls:
            assert not call.restart_timeout()
            dispatcher.submitter(Place.HOST)(call)
        assert await dispatcher.finished() == calls[:1]
        assert not calls[0].restart_timeout()
        assert await dispatcher.finished() == calls[1:]
    assert (calls[0].error, calls[0].elapsed) == (None, 27)
    assert (type(calls[1].error), calls[1].elapsed) == (CallTimedOut, 19)
    assert not calls[1].restart_timeout()
