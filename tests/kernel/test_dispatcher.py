import trio

from evalnest.kernel import Call, CallTimedOut, Place, open_dispatcher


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
