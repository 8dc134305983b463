"""What shows only in a process of its own: signals, pipes, terminals and imports."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from evalnest import load_report

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

SUITE = """\
import os, subprocess, threading
from evalnest import metrics

cases, sources, concurrency = ["a", "b", "c"], [metrics.non_empty()], 1

def agent(query):
    subprocess.run(["echo", "asked", query])
    if query == "c" and not os.path.exists("mended"):
        threading.Event().wait()
    return "done"
"""


@contextmanager
def start(line, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(
        [sys.executable, "-m", "evalnest", *line.split()],
        text=True,
        **pipes | options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()  # a failed test must not wait for a hung agent


def interrupt_after(process, settled):
    events = []
    while sum(event["type"] == "item_settled" for event in events) < settled:
        events.append(json.loads(process.stdout.readline()))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    return [*events, *map(json.loads, process.stdout)]


def test_ctrl_c_leaves_a_partial_report_that_resume_finishes(cli, folder):
    (folder / "suite.py").write_text(SUITE)
    with start("run suite.py --out run --stream") as process:
        events = interrupt_after(process, 2)
        assert process.stderr.read().endswith("interrupted; add --resume to the same command to go on\n")
    assert (events[-1]["type"], events[-1]["complete"]) == ("run_finished", False)
    assert "not complete" in (folder / "run/report.html").read_text()
    assert cli("score run -m non_empty").exit_code == 3

    (folder / "mended").touch()
    with start("run suite.py --out run --resume --json") as process:
        printed, others = process.communicate(timeout=30)
    assert (process.returncode, others) == (0, "asked c\n")
    assert json.loads(printed)["passed"] == 3


def test_ctrl_c_stops_a_wait_for_standard_input():
    with start("score - -m non_empty --stream", stdin=subprocess.PIPE) as process:
        process.stdin.write('{"query": "q", "response": "r"}\n' * 3)
        process.stdin.flush()
        interrupt_after(process, 3)
        assert process.stderr.read().endswith("evalnest: interrupted\n")


@pytest.mark.parametrize("line", ["read", "score -m non_empty --out run"])
def test_closed_pipe_is_quiet_and_keeps_the_verdict(runs, line):
    reading, writing = os.pipe()
    os.close(reading)
    with start(f"{line} runs.jsonl --json", stdout=writing) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert line.startswith("read") or load_report("run").overall.passed == 4


def test_progress_bar_shows_on_a_terminal(runs):
    ours, theirs = os.openpty()
    with start(
        "score runs.jsonl -m non_empty --json", stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends it with an error
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.load(process.stdout)["passed"] == 4
    assert b"local" in shown and b"4/4" in shown


def test_help_imports_nothing_heavy():
    with start("score --help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}) as process:
        printed, imports = process.communicate()
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "--judge-url" in printed and "click" in names
    assert not names & {"trio", "rich", "attrs", "openai", "evalnest.model"}
