import asyncio
import subprocess
import sys

import anyio
import pytest
import trio
from hosts import on_every_loop

from evalnest.kernel import Actor, ActorCrashed, MailboxClosed, RestartsExhausted, Supervisor, open_supervisor


async def divide(mailbox):
    async for number, reply in mailbox:
        reply.resolve(12 // number)


def ask(actor, number):
    return actor.ref.ask(lambda reply: (number, reply))


@on_every_loop
def test_a_crash_fails_one_question_and_the_actor_goes_on(run):
    held = []
    actor = Actor("divider", divide, on_crash=lambda error, messages: held.extend(messages))

    async def main():
        async with open_supervisor(Supervisor("root", [actor])) as root:
            with pytest.raises(ActorCrashed) as crash:
                await ask(actor, 0)
            assert isinstance(crash.value.__cause__, ZeroDivisionError)
            assert await ask(actor, 4) == 3
            return root.statistics()

    statistics = run(main)
    assert [number for number, _ in held] == [0]
    assert (statistics.crashes, statistics.children[0].received) == (1, 2)


@on_every_loop
def test_a_spent_budget_escalates_to_the_parent_and_then_to_the_caller(run):
    actor = Actor("divider", divide)
    tree = Supervisor("root", [Supervisor("inner", [actor], restarts=1)], restarts=1)
    crashes = []

    async def main():
        async with open_supervisor(tree):
            with pytest.raises(MailboxClosed):
                while True:
                    try:
                        await ask(actor, 0)
                    except ActorCrashed as crash:
                        crashes.append(crash)

    with pytest.raises(RestartsExhausted, match="root gave up"):
        run(main)
    assert len(crashes) == 4


async def test_old_crashes_leave_the_budget(autojump_clock):
    actor = Actor("divider", divide)
    async with open_supervisor(Supervisor("root", [actor], restarts=1, within=10)):
        for _ in range(5):
            with pytest.raises(ActorCrashed):
                await ask(actor, 0)
            await trio.sleep(11)
        assert await ask(actor, 1) == 12


async def test_children_start_in_order_and_stop_in_reverse_with_their_mail_read():
    story = []

    def actor(name):
        async def behave(mailbox):
            story.append(f"start {name}")
            story.extend([message async for message in mailbox])
            story.append(f"stop {name}")

        return Actor(name, behave)

    consumer = actor("consumer")
    async with open_supervisor(Supervisor("root", [consumer, actor("producer")])):
        await consumer.ref.send("mail")
    assert story == ["start consumer", "start producer", "stop producer", "mail", "stop consumer"]


async def test_an_actor_that_ignores_stop_is_cancelled_after_its_grace(autojump_clock):
    async with open_supervisor(Supervisor("root", [Actor("deaf", lambda _: trio.sleep_forever(), grace=3)])):
        pass
    assert trio.current_time() == 3


@on_every_loop
def test_the_blocks_own_exception_comes_out_as_itself_after_the_actors_have_ended(run):
    ended = []

    async def linger(mailbox):
        try:
            async for reply in mailbox:
                reply.resolve(None)
        finally:
            ended.append(True)

    async def main():
        actor = Actor("lingering", linger)
        with pytest.raises(KeyError):
            async with open_supervisor(Supervisor("root", [actor])):
                await actor.ref.ask(lambda reply: reply)
                raise KeyError("mine")
        assert ended

    run(main)


@on_every_loop
def test_a_child_can_join_a_running_tree(run):
    async def main():
        async with open_supervisor(Supervisor("root")) as root:
            await anyio.lowlevel.checkpoint()
            root.add(actor := Actor("late", divide))
            return await ask(actor, 6)

    assert run(main) == 2


def test_an_asyncio_hosts_actors_run_on_its_loop():
    async def tell_loop(mailbox):
        async for reply in mailbox:
            reply.resolve(asyncio.get_running_loop())

    async def main():
        actor = Actor("where", tell_loop)
        async with open_supervisor(Supervisor("root", [actor])):
            assert await actor.ref.ask(lambda reply: reply) is asyncio.get_running_loop()

    asyncio.run(main())


def test_the_kernel_loads_nothing_of_evaluation():
    code = "import sys, evalnest.kernel; print([m for m in sys.modules if m.startswith('evalnest.model')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
