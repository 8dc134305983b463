"""A service under a source that flaps: its memory, threads, tasks and counters.

Run: python benchmarks/soak.py [--items 1000000] [--journal] [--large 10]

Each cycle takes the source through every mood, and ends with a census. The census at a tenth of the items is
the baseline. The counters are checked against what the tickets said.

With `--large N`, every Nth item has 400 KB more, and a second service with a hung source gets them too, so
that its queue is full. The process's peak resident size must then stay within `MOST_BYTES`.
"""

import argparse
import asyncio
import gc
import logging
import resource
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from typing import NamedTuple

import psutil
import trio

import evalnest
from evalnest import Breaker, Item, Source, metrics

MOODS = ("healthy", "hung", "healthy", "blocking", "healthy", "raising")
WAVE = 100
"""Items submitted at once. The submitter stays at most `AHEAD` waves ahead of the results."""
AHEAD = 3
GROWTH_LIMIT = 1.10
CONCURRENCY = 4
MOST_BYTES = 512_000_000
"""A full queue takes 256 MB, a slow journal's records 128 MB, and each service's latest results 32 MB."""
THREAD_LIMIT = 80
"""A source starts no more threads once 64 are stuck."""


class Census(NamedTuple):
    items: int
    resident: int
    """Bytes."""
    blocks: int
    """Python's live allocations, which show a leak long before the resident size does."""
    threads: int
    busy_threads: int
    """Not counting those that trio keeps idle for ten seconds after a blocking mood."""
    tasks: int


class Flapper:
    """An async and a blocking metric. A blocked thread stays so until the mood changes."""

    def __init__(self):
        self.mood, self._changed = "healthy", threading.Event()

    def turn(self, mood):
        changed, self._changed, self.mood = self._changed, threading.Event(), mood
        changed.set()

    async def on_loop(self, item):
        if self.mood == "hung":
            await asyncio.Event().wait()
        return self._score(item)

    def in_thread(self, item):
        changed = self._changed
        if self.mood == "blocking":
            changed.wait()
        return self._score(item)

    def _score(self, item):
        if self.mood == "raising":
            raise RuntimeError(f"cannot score {item.id}")
        return len(item.response) % 10 / 10


def conversation(number, large=0):
    """Ids, cases and texts all differ, so that nothing keyed by them can stay small by luck."""
    call = {"id": f"c{number}", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": f"Where is order {number}?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "found" if number % 20 else "Error: lost"},
        {"role": "assistant", "content": f"Order {number} is on its way. " * (1 + number % 7)},
    ]
    context = f"{number:08}" * 50_000 if large and number % large == 0 else None
    return Item.from_messages(messages, id=number, case=number, context=context)


async def hangs(item):
    await asyncio.Event().wait()


def take_census(items):
    gc.collect()
    tasks = sum(isinstance(each, asyncio.Task | trio.lowlevel.Task) for each in gc.get_objects())
    process = psutil.Process()
    busy = sum("_thread_cache" not in frame.f_code.co_filename for frame in sys._current_frames().values())
    resident, blocks = process.memory_info().rss, sys.getallocatedblocks()
    return Census(items, resident, blocks, process.num_threads(), busy, tasks)


async def soak(items, cycles, journal=None, show=lambda census: None, large=0):
    """Returns each cycle's census, the final statistics, and the tickets' own count by source and outcome."""
    flapper, told, waves, censuses = Flapper(), Counter(), deque(), []
    sources = [
        Source("local", [metrics.non_empty(), metrics.tool_success()]),
        Source("sampled", metrics.contains("Order"), sample=evalnest.errors_and(0.1)),
        Source(
            "flapping",
            [flapper.on_loop, flapper.in_thread],
            timeout=0.05,
            concurrency=CONCURRENCY,
            breaker=Breaker(failures=3, cooldown=0.01),
        ),
    ]

    async def catch_up(ahead):
        while len(waves) > ahead:
            for ticket in waves.popleft():
                scores = (await ticket.result()).scores
                for source in sources:
                    causes = [each.cause for key, each in scores.items() if key.startswith(source.name)]
                    told[
                        source.name, "skipped" if any(causes) else "scored" if causes else "sampled_out"
                    ] += 1
                    told.update(filter(None, causes))

    submitted, phases = 0, cycles * len(MOODS)
    async with (
        evalnest.open_service(sources, journal=journal, retention=10_000) as service,
        evalnest.open_service(Source("hung", hangs, timeout=10**6), drain=0) as stuck,
    ):
        for phase, mood in enumerate(MOODS * cycles, 1):
            flapper.turn(mood)
            while count := min(WAVE, items * phase // phases - submitted):
                wave = [conversation(submitted + n, large) for n in range(count)]
                waves.append([service.submit(item) for item in wave])
                for item in wave:
                    if item.context:
                        stuck.submit(item)
                submitted += count
                await catch_up(AHEAD)
            await catch_up(0)
            if phase % len(MOODS) == 0:
                censuses.append(take_census(submitted))
                show(censuses[-1])
    return censuses, service.statistics(), told


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def problems(censuses, statistics, told, *, baseline, large):
    """What is wrong, as sentences. `baseline` is the index of the census to compare with."""
    first, last = censuses[baseline], censuses[-1]
    # Early on, the resident size mostly follows the stacks of idle threads.
    for name in ("resident", "blocks") if first.items >= 20_000 else ("blocks",):
        if getattr(last, name) > GROWTH_LIMIT * getattr(first, name):
            yield f"{name} grew from {getattr(first, name):,} to {getattr(last, name):,}"
    if last.busy_threads > first.busy_threads + CONCURRENCY:
        yield f"busy threads grew from {first.busy_threads} to {last.busy_threads}"
    if (most := max(each.threads for each in censuses)) > THREAD_LIMIT:
        yield f"there were {most} threads"
    if last.tasks > first.tasks + CONCURRENCY:
        yield f"tasks grew from {first.tasks} to {last.tasks}"
    # On Linux the peak starts at that of the parent process, which may be a large test runner.
    if large and (peak := peak_bytes()) > MOST_BYTES:
        yield f"the resident size reached {peak:,} bytes"
    if statistics.settled != last.items or statistics.journal_lost:
        yield f"{statistics.settled} of {last.items} items settled; {statistics.journal_lost} records lost"
    for name, source in statistics.sources.items():
        counted = {outcome: getattr(source, outcome) for outcome in ("scored", "skipped", "sampled_out")}
        if counted != {outcome: told[name, outcome] for outcome in counted} or source.submitted != last.items:
            yield f"the counters of {name} differ from its tickets: {source}"
    if told["local", "scored"] != last.items:
        yield "the flapping source cost the healthy one some items"
    if not all(told[each] for each in ("timeout", "error", "circuit_open", ("flapping", "scored"))):
        yield f"the source did not go through every mood: {told}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--cycles", type=int, default=20)
    parser.add_argument("--baseline", type=float, default=0.1, help="as a share of the items")
    parser.add_argument("--journal", action="store_true", help="keep a journal of the last 10,000 items")
    parser.add_argument("--large", type=int, default=0, metavar="N", help="give every Nth item 400 KB")
    options = parser.parse_args()
    logging.getLogger("evalnest").setLevel(logging.ERROR)

    def show(census):
        print(
            f"{census.items:>9,} items: {census.resident / 2**20:6.1f} MiB, {census.blocks:,} blocks, "
            f"{census.threads} threads ({census.busy_threads} busy), {census.tasks} tasks",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as folder:
        journal = folder if options.journal else None
        censuses, statistics, told = asyncio.run(
            soak(options.items, options.cycles, journal, show, options.large)
        )
    baseline = max(round(options.cycles * options.baseline) - 1, 0)
    for name, each in statistics.sources.items():
        print(f"{name}: {each.scored:,} scored + {each.sampled_out:,} sampled out + {each.skipped:,} skipped")
    growth = censuses[-1].resident / censuses[baseline].resident - 1
    print(
        f"memory {growth:+.1%} since {censuses[baseline].items:,} items; {time.process_time():.0f} s of CPU"
    )
    print(f"the peak resident size was {peak_bytes() / 1e6:.0f} MB")
    return "\n".join(problems(censuses, statistics, told, baseline=baseline, large=options.large)) or None


if __name__ == "__main__":
    sys.exit(main())
