"""Runs or resumes a small evaluation in the given folder, and prints a line for each call that it makes."""

import asyncio
import os
import sys

from evalnest import Source, evaluate_sync


async def call(what, query):
    os.write(1, f"{what} {query}\n".encode())
    await asyncio.sleep(0.002)


async def agent(query):
    await call("agent", query)
    return query


async def parity(item):
    await call("a:parity", item.query)
    return int(item.response) % 2


async def tenths(item):
    await call("b:tenths", item.query)
    return int(item.response) % 10 / 10


sources = [Source("a", parity, concurrency=2), Source("b", tenths, concurrency=1)]
evaluate_sync(map(str, range(300)), sources, agent=agent, concurrency=2, journal=sys.argv[1], resume=True)
