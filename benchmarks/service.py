"""What a service costs its host: the time of `submit`, and the FastAPI example's latency with a hung judge.

Run: python benchmarks/service.py [--rate 300] [--seconds 15] [--rounds 3] [--model-ms 20]

The example is served by uvicorn on uvloop, with and without evaluation in turn. Requests go out on a fixed
schedule, and each is timed from when it was due, so a stall counts against every request that it delays.
The judge is the real OpenAI client, on a loopback server that never answers. Run it on a quiet machine.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import psutil
import uvicorn
import uvloop

import evalnest
from evalnest import Item, Source, metrics
from evalnest.testing import Hang, LoopbackServer
from harness.samples import conversation
from harness.tables import duration, header, row

SUBMIT_LIMIT = 50e-6
P99_LIMIT = 1.10
WARM_UP = 3.0
BODY = json.dumps({"message": "Where is order 1042?"})
REQUEST = (
    f"POST /chat HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    f"content-length: {len(BODY)}\r\n\r\n{BODY}"
).encode()


async def time_submit(given, *, count, pause):
    """The median seconds of a call. A pause lets the caches go cold, and a long one the kernel sleep."""

    async def hung(item):
        await asyncio.Event().wait()

    sources = [Source("local", [metrics.non_empty(), metrics.tool_success()]), Source("judged", hung)]
    times = []
    async with evalnest.open_service(sources, drain=0) as service:
        for _ in range(count):
            began = time.perf_counter()
            service.submit(given)
            times.append(time.perf_counter() - began)
            await asyncio.sleep(pause)
    return statistics.median(times)


def serve(listener, evaluate, model_seconds):
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import fastapi_service as example

    @asynccontextmanager
    async def without_evaluation(_app):
        yield {"agent": example.agent}

    example.MODEL_SECONDS = model_seconds
    if not evaluate:
        example.app.router.lifespan_context = without_evaluation
    config = uvicorn.Config(example.app, loop="uvloop", log_level="error", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=listener)])


@contextmanager
def example_server(evaluate, model_seconds, judge_url):
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = json.dumps([listener.fileno(), evaluate, model_seconds])
        child = subprocess.Popen(
            [sys.executable, __file__, "--serve", settings],
            pass_fds=[listener.fileno()],
            env=os.environ | {"OPENAI_BASE_URL": judge_url, "OPENAI_API_KEY": "unused"},
            stderr=subprocess.DEVNULL,
        )
        try:
            port = listener.getsockname()[1]
            httpx.get(f"http://127.0.0.1:{port}/openapi.json", timeout=60, trust_env=False)
            yield port, psutil.Process(child.pid)
        finally:
            child.kill()
            child.wait()


async def load(port, rate, seconds):
    """Each request's latency. A bare client, since a full one would cost more than the server does."""
    idle, latencies = [], []

    async def request(due):
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        writer.write(REQUEST)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - due)
        idle.append((reader, writer))

    began = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number in range(round(rate * seconds)):
            due = began + number / rate
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(request(due))
    for _, writer in idle:
        writer.close()
    return latencies


def measure(evaluate, options):
    """Prints one round's figures, and returns its p99 in seconds."""
    called = threading.Event()
    judge = LoopbackServer(lambda _: called.set() or Hang(), record=False)
    with judge, example_server(evaluate, options.model_ms / 1000, judge.url) as (port, process):
        if evaluate:  # the first item makes the judge import its SDK, which is no part of the steady state
            asyncio.run(load(port, 1, 1))
            assert called.wait(120), "the judge was never called"
        sent = 1 + len(asyncio.run(load(port, options.rate, WARM_UP)))
        cpu = sum(process.cpu_times()[:2])
        latencies = asyncio.run(load(port, options.rate, options.seconds))
        cpu = (sum(process.cpu_times()[:2]) - cpu) / len(latencies)
        cuts = statistics.quantiles(latencies, n=100)
        scored = breaker = ""
        if evaluate:
            sent += len(latencies)
            sources = httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).json()["sources"]
            local, judged = sources["local"], sources["judged"]
            assert local["submitted"] == judged["submitted"] == sent, sources
            assert local["pending"] < options.rate and not local["skipped"] and not judged["scored"], sources
            scored, breaker = f"{local['scored']:,} of {sent:,}", judged["breaker"]
    row("on" if evaluate else "off", *map(duration, (cuts[49], cuts[98], cpu)), scored, breaker)
    return cuts[98]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=float, default=300, help="requests a second")
    parser.add_argument("--seconds", type=float, default=15, help="of one round; the judge times out at 10")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model-ms", type=float, default=20, help="how long the example's agent waits")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*json.loads(options.serve))

    medians = []
    header("Median `submit` of", "Back to back", "2 ms apart", "Waking an idle service")
    for name, given in (
        ("An `Item`", Item.from_messages(conversation(0))),
        ("Raw messages", conversation(0)),
    ):
        busy = uvloop.run(time_submit(given, count=20_000, pause=0))
        paced = uvloop.run(time_submit(given, count=1_000, pause=0.002))
        idle = uvloop.run(time_submit(given, count=60, pause=0.05))
        row(name, *map(duration, (busy, paced, idle)))
        medians.append(max(busy, paced))

    gc.collect()
    gc.freeze()  # the client's own collections must not count as the server's latency
    header("Evaluation", "p50", "p99", "CPU a request", "Code metrics scored", "Judge's breaker")
    rounds = [[measure(on, options) for on in (False, True)] for _ in range(options.rounds)]
    off, on = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nMedian p99: {off * 1e3:.2f} ms off, {on * 1e3:.2f} ms on ({on / off - 1:+.1%})")
    return medians[0] >= SUBMIT_LIMIT or on / off > P99_LIMIT


if __name__ == "__main__":
    sys.exit(main())
