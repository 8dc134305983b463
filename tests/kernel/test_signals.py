import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import trio
from hosts import on_every_loop
from trio.testing import assert_no_checkpoints, wait_all_tasks_blocked

from evalnest.kernel import Promise, Signal


async def test_a_condition_that_already_holds_needs_no_wait():
    with assert_no_checkpoints():
        await Signal().until(lambda: True)


async def test_each_waiter_wakes_only_once_its_own_condition_holds():
    signal, level, woken = Signal(), 0, []

    async def wait_for(wanted):
        await signal.until(lambda: level >= wanted)
        woken.append(wanted)

    async with trio.open_nursery() as nursery:
        for wanted in (1, 1, 2):
            nursery.start_soon(wait_for, wanted)
        for expected in ([], [1, 1], [1, 1, 2]):
            signal.notify()
            await wait_all_tasks_blocked()
            assert woken == expected
            level += 1


@on_every_loop
def test_a_notification_just_before_the_wait_is_not_lost(run):
    def becomes_true_after_the_first_look():
        return iter([False, True, True]).__next__

    run(lambda: Signal().until(becomes_true_after_the_first_look()))
    assert Signal().block_until(becomes_true_after_the_first_look())


def test_a_blocking_wait_says_whether_it_timed_out():
    assert Signal().block_until(lambda: True, timeout=0)
    assert not Signal().block_until(lambda: False, timeout=0.01)


@on_every_loop
def test_a_promise_reaches_tasks_and_threads_from_another_thread(run):
    promise, results = Promise(), []

    async def read():
        results.append(await promise.result())

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(read)
            group.start_soon(read)
            await anyio.wait_all_tasks_blocked()
            threading.Thread(target=promise.resolve, args=[7]).start()

    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(promise.result_sync, 30)
        run(main)
    assert [*results, blocked.result()] == [7, 7, 7]


@on_every_loop
def test_a_cancelled_wait_loses_nothing(run):
    promise = Promise()

    async def give_up():
        with anyio.move_on_after(0.001) as scope:
            await promise.result()
        assert scope.cancelled_caught

    run(give_up)
    promise.resolve("late")
    assert run(promise.result) == "late"


async def test_the_first_ending_of_a_promise_wins():
    resolved, failed, error = Promise(), Promise(), ValueError()
    resolved.resolve(1)
    failed.fail(error)
    for promise in (resolved, failed):
        promise.resolve(2)
        promise.fail(KeyError())
        await promise.wait()
    assert await resolved.result() == 1
    with pytest.raises(ValueError) as raised:
        await failed.result()
    assert raised.value is error


def test_a_blocking_read_of_a_promise_can_time_out():
    promise = Promise()
    assert not promise.done and not promise.wait_sync(0)
    with pytest.raises(TimeoutError, match=r"no result in 0\.01 s"):
        promise.result_sync(0.01)
