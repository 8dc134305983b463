"""CPU per judge call, beside a bare SDK loop and pydantic-evals' LLMJudge, against a loopback server.

    python benchmarks/judge_calls.py [--peer-python PYTHON] [--items 1000] [--repeats 3]

The peer's Python needs `pydantic-evals` and `pydantic-ai-slim[openai]`. The server and each measurement get
a process of their own. Imports and one warm-up call are not timed, and the best of the repeats is shown.
"""

import argparse
import asyncio
import gc
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

MODEL = "gpt-4o-mini"
RUBRIC = "The response addresses what the user asked."


def exchanges(count):
    answer = "Your flight leaves at nine and lands at noon. One checked bag is included in the fare. " * 3
    return [
        (f"When does flight {number} to Oslo leave, and may I bring a bag?", answer)
        for number in range(count)
    ]


def evalnest_run(url, width, preset="relevance"):
    import evalnest
    from evalnest.metrics import presets
    from evalnest.providers import OpenAIJudge

    judge = OpenAIJudge(MODEL, base_url=url, api_key="unused", concurrency=width)
    source = evalnest.Source("judged", getattr(presets, preset)(judge), concurrency=width)

    def run(pairs):
        items = [evalnest.Item(query=query, response=response) for query, response in pairs]
        evalnest.evaluate_sync(items, [source]).assert_passed()

    return run


def bare_run(url, width):
    """The least that a user could write: no schema, retries, limits or report."""
    from openai import AsyncOpenAI

    async def run(pairs):
        remaining = iter(pairs)

        async def work():
            for query, response in remaining:
                messages = [{"role": "user", "content": f"{RUBRIC}\n{query}\n{response}"}]
                reply = await client.chat.completions.create(model=MODEL, messages=messages)
                assert reply.choices[0].message.content

        async with AsyncOpenAI(base_url=url, api_key="unused") as client:
            await asyncio.gather(*[work() for _ in range(width)])

    return lambda pairs: asyncio.run(run(pairs))


def pydantic_evals_run(url, width):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import LLMJudge

    async def run(pairs):
        answers = dict(pairs)

        async def recorded(query):
            return answers[query]

        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="unused"))
        judge = LLMJudge(rubric=RUBRIC, model=model, include_input=True)
        dataset = Dataset(name="calls", cases=[Case(inputs=query) for query in answers], evaluators=[judge])
        report = await dataset.evaluate(recorded, max_concurrency=width, progress=False)
        assert sum(case.assertions["LLMJudge"].value for case in report.cases) == len(pairs)

    return lambda pairs: asyncio.run(run(pairs))


CONTENDERS = {
    "evalnest": evalnest_run,
    "evalnest, three criteria": lambda url, width: evalnest_run(url, width, "quality"),
    "bare SDK loop": bare_run,
    "pydantic-evals": pydantic_evals_run,
}


def allow_many_sockets():
    with suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def measure(name, url, width, count):
    run = CONTENDERS[name](url, int(width))
    run(exchanges(1))
    pairs = exchanges(int(count))
    gc.collect()  # or whoever's turn it is pays for a pass over all that was imported
    cpu, wall = time.process_time(), time.perf_counter()
    run(pairs)
    print(json.dumps([(time.process_time() - cpu) * 1000 / len(pairs), time.perf_counter() - wall]))


def serve(delay):
    from evalnest import ToolCall
    from evalnest.testing import Completion, Delay, LoopbackServer

    graded = Completion(calls=[ToolCall("final_result", {"reason": "Scripted.", "pass": True, "score": 1})])

    def answer(request):
        return Delay(float(delay), graded if "tools" in request.json else None)

    with LoopbackServer(answer, record=False) as server:
        print(server.url, flush=True)
        sys.stdin.read()


@contextmanager
def server_process(delay):
    command = [sys.executable, __file__, "serve", str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer-python")
    parser.add_argument("--items", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("OTEL", "LOGFIRE"))
    }

    def best(name, url, width, python=sys.executable, repeats=given.repeats):
        command = [python, __file__, "measure", name, url, str(width), str(given.items)]
        outputs = [subprocess.check_output(command, env=environment) for _ in range(repeats)]
        cpu, wall = map(min, zip(*[json.loads(output.splitlines()[-1]) for output in outputs], strict=True))
        print(f"{name:26}{width:>5} in flight {cpu:7.2f} ms CPU a call {wall:7.2f} s", flush=True)
        return cpu, wall

    print(f"{given.items} items, 50 ms judge")
    with server_process(0.05) as url:
        ours = {width: best("evalnest", url, width)[0] for width in (16, 64, 256, 1000)}
        best("evalnest, three criteria", url, 16)
        ratios = {"the bare loop (target 1)": ours[16] / best("bare SDK loop", url, 16)[0]}
        if given.peer_python:
            peer, _ = best("pydantic-evals", url, 16, given.peer_python)
            ratios["pydantic-evals (target 0.167)"] = ours[16] / peer
        ratios["itself at 16, at the worst width (target 1.5)"] = max(ours.values()) / ours[16]
    print(f"{given.items} items, 500 ms judge")
    with server_process(0.5) as url:
        _, wall = best("evalnest", url, 64, repeats=1)
    for name, ratio in ratios.items():
        print(f"CPU against {name}: {ratio:.3f}")
    print(f"Wall time against the ideal (target 1.1): {wall / (-(-given.items // 64) * 0.5):.3f}")


if __name__ == "__main__":
    allow_many_sockets()
    if role := {"serve": serve, "measure": measure}.get("".join(sys.argv[1:2])):
        role(*sys.argv[2:])
    else:
        main()
