"""Runs cases through a runner alone, and gives the items."""

from evalnest.actors import RunCase, RunnerActor
from evalnest.actors.participants import ConversationOptions
from evalnest.kernel import Mailbox, open_background


async def play(cases, agent, *, concurrency=8, **options):
    options = ConversationOptions(agent, **options)
    for case in cases:
        options.check(case)

    async def main():
        orders, runs = Mailbox(len(cases)), Mailbox(len(cases))
        for position, case in enumerate(cases):
            orders.ref.send_nowait(RunCase(position, case))
        orders.close()
        await RunnerActor(options, runs.ref, concurrency=concurrency)(orders)
        return [run.item for run in sorted(runs.drain(), key=lambda run: run.position)]

    async with open_background(main) as result:
        return await result.result()
