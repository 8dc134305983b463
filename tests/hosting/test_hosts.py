"""Living in someone else's process. Loop affinity is in tests/pipeline, and odd text with its readers."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

import httpx
from jupyter_client.manager import KernelManager

from evalnest import Breaker, Item, Source, metrics, open_service
from evalnest.providers import OpenAIJudge


def test_importing_and_running_leave_the_process_as_it_was(tmp_path):
    watcher = Path(__file__).with_name("watched_import.py")
    printed = subprocess.run(
        [sys.executable, "-B", watcher], cwd=tmp_path, stdout=subprocess.PIPE, check=True
    )
    assert json.loads(printed.stdout) == {"io": [], "changed by import": [], "changed by a run": []}


CELLS = [
    """
import asyncio, evalnest
loop, lock, loops = asyncio.get_running_loop(), asyncio.Lock(), []
unpatched = (asyncio.run, type(loop).run_until_complete)

async def agent(query):
    loops.append(asyncio.get_running_loop())
    return query

checks = [evalnest.metrics.non_empty()]
print((await evalnest.evaluate(["a"], checks, agent=agent)).verdict, loops == [loop])
""",
    "print(evalnest.evaluate_sync(['a', ''], checks, agent=agent).summary()['passed'])",
    "service = await evalnest.open_service(checks).__aenter__()",
    "print((await service.submit(evalnest.Item(response='')).result()).verdict)",
    "await service.__aexit__(None, None, None)",
    "print(unpatched == (asyncio.run, type(loop).run_until_complete))",
]


def test_a_jupyter_kernel_can_await_block_and_keep_a_service_across_cells(tmp_path):
    printed = []
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        for cell in CELLS:
            reply = client.execute_interactive(
                cell, timeout=60, output_hook=lambda out: printed.append(out["content"].get("text", ""))
            )
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(printed).splitlines() == ["pass True", "1", "fail", "True"]


class ThreadedServer(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


def test_a_threaded_wsgi_host_answers_while_its_judge_is_stuck():
    request_path, all_answered = ContextVar("path"), threading.Event()

    async def same_request(item):
        return request_path.get() == item.query

    def stuck(item):
        return all_answered.wait(30)

    with open_service([same_request, Source("judged", stuck)]) as service:
        agent = service.record(lambda query: query.upper())

        def application(environ, start_response):
            request_path.set(environ["PATH_INFO"])
            start_response("200 OK", [])
            return [agent(environ["PATH_INFO"]).encode()]

        with make_server("127.0.0.1", 0, application, ThreadedServer) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            base_url = f"http://127.0.0.1:{server.server_port}"
            try:
                with (
                    httpx.Client(base_url=base_url, trust_env=False) as client,
                    ThreadPoolExecutor(8) as pool,
                ):
                    answers = list(pool.map(lambda n: client.get(f"/q{n}").text, range(40)))
            finally:
                server.shutdown()
        assert service.statistics().sources["judged"].pending == 40
        all_answered.set()

    assert answers == [f"/Q{n}" for n in range(40)]
    assert [result.verdict for result in service.snapshot().items] == ["pass"] * 40


def test_a_source_that_never_fires_says_why():
    def down(item):
        raise ConnectionError("no route to the scorer")

    sources = [
        Source("unsampled", metrics.non_empty(), sample=0),
        Source("bad sampler", metrics.non_empty(), sample=lambda item: item.metadata["tier"]),
        Source("keyless", metrics.relevance(OpenAIJudge("gpt-4o-mini"))),
        Source("down", down, breaker=Breaker(failures=1)),
        Source("no input", metrics.tool_success()),
    ]
    with open_service(sources) as service:
        for _ in range(3):
            service.submit(Item(query="Hello", response="Hi")).result_sync()
    seen = service.statistics().sources
    assert all(each.pass_rate is None for each in seen.values())
    assert (seen["unsampled"].sampled_out, seen["unsampled"].last_error) == (3, None)
    for name, why in {
        "bad sampler": "the sample function failed: KeyError",
        "keyless": "OPENAI_API_KEY",
        "down": "no route to the scorer",
    }.items():
        assert seen[name].skipped == 3
        assert why in seen[name].last_error
    assert "not measured" in seen["no input"].last_error
