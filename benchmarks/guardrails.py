"""How long `service.check` takes with code metrics, beside a full background queue.

Run: python benchmarks/guardrails.py [--checks 2000]

The host is an asyncio loop that makes a check each millisecond or so. Between checks it tops up the
background: a hung judge's queue stays full, and in the busy rows the kernel also never runs out of items to
check. Times are wall times, so run it on a quiet machine.
"""

import argparse
import asyncio
import logging
import statistics
import sys
import time

import evalnest
from evalnest import Item, Source, metrics
from harness.samples import conversation
from harness.tables import duration, header, row

P99_LIMIT = 0.005


async def hung(item):
    await asyncio.Event().wait()


async def measure(checks, guard, *, busy, redact=None):
    item, times = Item.from_messages(conversation(0)), []
    sources = [Source("guard", guard), Source("judged", hung, timeout=3600)]
    async with evalnest.open_service(sources, redact=redact, drain=0) as service:
        for _ in range(12):
            for _ in range(1000):
                service.submit(item)
            while service.statistics().sources["guard"].pending:
                await asyncio.sleep(0.01)
        scored, started = service.statistics().sources["guard"].scored, time.perf_counter()
        for _ in range(checks):
            while busy and service.room:
                service.submit(item)
            await asyncio.sleep(0.001)
            began = time.perf_counter()
            result = await service.check(item, ["guard"], budget=5)
            times.append(time.perf_counter() - began)
            assert result.verdict == "pass", result
        counts, seconds = service.statistics().sources, time.perf_counter() - started
        assert counts["judged"].skipped
    cuts = statistics.quantiles(times, n=100)
    return cuts[49], cuts[98], max(times), (counts["guard"].scored - scored) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--checks", type=int, default=2000)
    checks, worst = parser.parse_args().checks, 0.0
    logging.getLogger("evalnest").setLevel(logging.ERROR)
    built_in = [metrics.non_empty(), metrics.tool_success(), metrics.regex(r"\w")]
    header("Guardrail", "Kernel", "p50", "p99", "Slowest", "Items a second")
    for name, guard, redact in (
        ("Three built-in checks", built_in, None),
        ("The same, with `redact`", built_in, evalnest.redact_text(str.strip)),
        ("A function of the user's", [lambda item: True], None),
    ):
        for busy in (False, True):
            p50, p99, slowest, rate = asyncio.run(measure(checks, guard, busy=busy, redact=redact))
            row(name, "busy" if busy else "waiting", *map(duration, (p50, p99, slowest)), f"{rate:,.0f}")
            worst = max(worst, p99)
    return worst >= P99_LIMIT


if __name__ == "__main__":
    sys.exit(main())
