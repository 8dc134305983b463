"""The least that a user could write on the openai SDK: no schema, retries, limits or report."""

import asyncio

from openai import AsyncOpenAI

from contenders import MODEL, RUBRIC


def judge(exchanges, width):
    remaining = iter(exchanges)

    async def work(client):
        answered = 0
        for query, response in remaining:
            messages = [{"role": "user", "content": f"{RUBRIC}\n{query}\n{response}"}]
            reply = await client.chat.completions.create(model=MODEL, messages=messages)
            answered += bool(reply.choices[0].message.content)
        return answered

    async def run():
        async with AsyncOpenAI() as client:
            return sum(await asyncio.gather(*[work(client) for _ in range(width)]))

    return lambda: asyncio.run(run())
