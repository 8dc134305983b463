"""A cascade: a cheap judge sees every item, and a costly one only those that the cheap one leaves in doubt.

    cheap branch -> router -> costly branch -> collector

Run: python examples/cascade.py
With OPENAI_API_KEY or OPENAI_BASE_URL set, it asks the models CHEAP_MODEL and COSTLY_MODEL.
"""

import asyncio
import math
import os
from collections.abc import Sequence

from evalnest import Item, Score, Source, metrics
from evalnest.actors import Job, Settle, SourceBranch, ToReporter
from evalnest.kernel import Actor, Mailbox, Supervisor, open_supervisor
from evalnest.providers import OpenAIJudge
from evalnest.testing import ScriptedJudge

ITEMS = [
    Item(id="clear", query="What is the capital of Norway?", response="Oslo."),
    Item(id="off-topic", query="What is the capital of Norway?", response="Bananas are rich in potassium."),
    Item(id="vague", query="When does the night train to Bergen leave?", response="Trains run most days."),
]


def doubtful(score: Score) -> bool:
    """Anything short of the judge's best or worst level, and any verdict that was lost."""
    return score.unknown or (score.value is not None and 0 < score.value < 1)


async def cascade(items: Sequence[Item], cheap: Source, costly: Source) -> list[dict[str, Score]]:
    """Each item's final scores, in input order. Their keys name the source that had the last word."""
    final: dict[int, dict[str, Score]] = {}

    async def collect(mailbox: Mailbox[ToReporter]) -> None:
        async for message in mailbox:
            if isinstance(message, Settle):  # a branch also announces its breaker's changes
                final.update({job.key[0]: dict(job.outcome.scores) for job in message.jobs})

    async def route(mailbox: Mailbox[ToReporter]) -> None:
        async for message in mailbox:
            if isinstance(message, Settle):
                unsure = [job for job in message.jobs if any(map(doubtful, job.outcome.scores.values()))]
                sure = [job for job in message.jobs if job not in unsure]
                await collector.ref.send(Settle(message.source, sure))
                await second.offer([Job(job.key, job.item) for job in unsure])

    collector, router = Actor("collector", collect), Actor("router", route)
    first = SourceBranch(cheap, router.ref, drain=math.inf)
    second = SourceBranch(costly, collector.ref, drain=math.inf)

    # Children stop from last to first, so each has finished its work before its consumer is told to stop.
    # A restart would lose the message that an actor held, so here any crash ends the cascade with its error.
    async with open_supervisor(Supervisor("cascade", [collector, second, router, first], restarts=0)):
        await first.offer([Job((position, 0), item) for position, item in enumerate(items)])
    return [final[position] for position in range(len(items))]


def judges() -> tuple[OpenAIJudge, OpenAIJudge] | tuple[ScriptedJudge, ScriptedJudge]:
    if os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL"):
        cheap, costly = os.getenv("CHEAP_MODEL", "gpt-4o-mini"), os.getenv("COSTLY_MODEL", "gpt-4o")
        return OpenAIJudge(cheap), OpenAIJudge(costly)
    print("The judges are scripted stand-ins. Set OPENAI_API_KEY or OPENAI_BASE_URL for real verdicts.")
    script = ScriptedJudge(
        lambda prompt: {"relevance": 1 if "Bananas" in prompt.user else 3 if "Trains" in prompt.user else 5}
    )
    return script, ScriptedJudge({"relevance": 2})


async def main() -> None:
    cheap, costly = judges()
    results = await cascade(
        ITEMS, Source("cheap", metrics.relevance(cheap)), Source("costly", metrics.relevance(costly))
    )
    for item, scores in zip(ITEMS, results, strict=True):
        for key, score in scores.items():
            print(f"{item.id:10} {score.verdict:13} {key:17} {score.reason}")


if __name__ == "__main__":
    asyncio.run(main())
