"""The programs that evalnest lives in. A test body is written once, on anyio, and run in each."""

import asyncio

import pytest
import trio
import uvloop

RUNNERS = {
    "trio": trio.run,
    "asyncio": lambda main: asyncio.run(main()),
    "uvloop": lambda main: uvloop.run(main()),
}
on_every_loop = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)
