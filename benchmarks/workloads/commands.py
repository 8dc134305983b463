"""Whole processes, start-up included: the command line and pytest."""

import json
import os
import shutil
import sys
from pathlib import Path

from contenders import CHECK_OPTIONS
from harness import samples
from harness.timing import timed_process
from workloads.workload import Workload, check

SUITE = """
from contenders.ours import CHECKS as sources
from evalnest import Gate
from harness.samples import conversation

cases = [str(number) for number in range({count})]

async def agent(query):
    return conversation(int(query))[2:]

def test_agent(evals):
    report = evals.evaluate_sync(cases, sources, agent=agent, gate=Gate(min_pass_rate=0.85))
    assert len(report.items) == {count}
"""


def python(*arguments, exit_code):
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    return timed_process([sys.executable, "-m", *arguments], exit_code=exit_code, env=environment)


def write_suite(count):
    Path("suite.py").write_text(SUITE.format(count=count))


def write_runs(count):
    samples.write_json_lines("runs.jsonl", count)


def command(write, *arguments):
    def prepare(count):
        def run():
            shutil.rmtree("run", ignore_errors=True)
            output, cost = python("evalnest", *arguments, "--json", exit_code=1)
            check(json.loads(output.splitlines()[-1] if "--stream" in arguments else output), count)
            return cost

        write(count)
        return run

    return Workload(prepare)


def resuming(count):
    arguments = ["evalnest", "score", "runs.jsonl", *CHECK_OPTIONS, "--out", "run", "--json"]

    def run():
        output, cost = python(*arguments, "--resume", exit_code=1)
        check(json.loads(output), count)
        return cost

    write_runs(count)
    python(*arguments, exit_code=1)
    return run


def reading(count):
    def run():
        output, cost = python("evalnest", "read", "runs.jsonl", "--json", exit_code=0)
        assert output.count("\n") == count
        return cost

    write_runs(count)
    return run


def plugin(*arguments):
    def prepare(count):
        write_suite(count)
        return lambda: python("pytest", "-p", "evalnest", "suite.py", *arguments, exit_code=0)[1]

    return Workload(prepare)


WORKLOADS = {
    "Command: `score`": command(write_runs, "score", "runs.jsonl", *CHECK_OPTIONS),
    "Command: `score`, choosing its metrics": command(write_runs, "score", "runs.jsonl"),
    "Command: `score --out`": command(write_runs, "score", "runs.jsonl", *CHECK_OPTIONS, "--out", "run"),
    "Command: `score --resume`, when finished": Workload(resuming),
    "Command: `score --stream`": command(write_runs, "score", "runs.jsonl", *CHECK_OPTIONS, "--stream"),
    "Command: `read`": Workload(reading),
    "Command: `run`, with a live agent": command(write_suite, "run", "suite.py"),
    "Command: pytest, with a live agent": plugin(),
    "Command: pytest, with `--evalnest-report`": plugin("--evalnest-report", "report.html"),
}
