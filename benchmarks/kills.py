"""SIGKILLs of `evalnest run` at random moments, each followed by `--resume`, against one clean run.

Run: python benchmarks/kills.py [--kills 20] [--seed 0]

The agent and the metrics note each call before they make it. No call may repeat what the journal held when
its process started. Kills fall during start-up, during the run, and while the run is being wound up.
"""

import argparse
import json
import math
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from evalnest import JournalError, load_report

SUITE = """
import asyncio, os, time
from evalnest import Case, Source, metrics

_calls = os.open("calls.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

def note(what, query):
    os.write(_calls, f"{what} {query}\\n".encode())

async def agent(query):
    note("agent", query)
    await asyncio.sleep(0.01)
    return str(int(query) * 7919 % 1000)

async def parity(item):
    note("awaited:parity", item.query)
    await asyncio.sleep(0.005)
    return int(item.response) % 2

def tenths(item):
    note("threaded:tenths", item.query)
    time.sleep(0.012)
    return int(item.response) % 10 / 10

cases = [Case(str(number)) for number in range(COUNT)]
sources = [
    Source("local", metrics.contains("7")),
    Source("awaited", parity, concurrency=4),
    Source("threaded", tenths, concurrency=4),
]
concurrency = 4
"""
CALLERS = ("agent", "awaited:parity", "threaded:tenths")


class Folder:
    """A working folder with the suite, its calls and its journal."""

    def __init__(self, path, cases):
        self.path, self.out, self._log = path, path / "out", path / "calls.log"
        path.mkdir()
        (path / "suite.py").write_text(SUITE.replace("COUNT", str(cases)))

    def start(self, *, resume):
        self._log.write_text("")
        command = [sys.executable, "-m", "evalnest", "run", "suite.py", "--out", "out", "--json"]
        return subprocess.Popen(
            command + ["--resume"] * resume, cwd=self.path, stdout=subprocess.PIPE, text=True
        )

    def calls(self):
        return self._log.read_text().splitlines()

    def wait_for_calls(self, child, count, seconds=math.inf):
        end = time.monotonic() + seconds
        while child.poll() is None and len(self.calls()) < count and time.monotonic() < end:
            time.sleep(0.002)

    def recorded(self):
        """Read from a copy, so that the next process meets the files exactly as the kill left them."""
        if not self.out.exists():
            return set()
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(self.out, copy, dirs_exist_ok=True)
            try:
                results = load_report(copy).items
            except JournalError as error:
                if "is empty" in str(error) or "no journal here" in str(error):
                    return set()
                raise
        return {
            f"{caller} {result.item.query}"
            for result in results
            for caller in CALLERS
            if caller == "agent" or result.scores[caller].value is not None
        }

    def scores(self):
        return [(result.id, result.verdict, dict(result.scores)) for result in load_report(self.out).items]


def run(root, kills, cases, dice):
    clean, killed, total = Folder(root / "clean", cases), Folder(root / "killed", cases), len(CALLERS) * cases
    began = time.monotonic()
    with clean.start(resume=False) as child:
        clean.wait_for_calls(child, 1)
        start_up = time.monotonic() - began
        expected = json.load(child.stdout), child.wait()
    assert len(clean.calls()) == total

    recorded, made, landed = set(), Counter(), 0
    while landed < kills:
        left, remaining = kills - landed, total - len(recorded)
        with killed.start(resume=bool(landed)) as child:
            if left == 1 and remaining:
                moment = "at the end"
                killed.wait_for_calls(child, remaining)
                time.sleep(dice.uniform(0, 0.05))
            elif dice.random() < 0.25 or not remaining:
                moment = "around start-up"
                killed.wait_for_calls(child, 1, start_up * dice.uniform(0.7, 1.1))
            else:
                moment = "in the run"
                killed.wait_for_calls(child, dice.randint(1, max(2 * remaining // (left + 1), 1)))
                time.sleep(dice.uniform(0, 0.01))
            child.send_signal(signal.SIGKILL)
        assert child.returncode in (-signal.SIGKILL, expected[1]), f"exit code {child.returncode}"
        landed += child.returncode == -signal.SIGKILL  # a process that got to its end first does not count
        made.update(calls := killed.calls())
        assert not recorded & set(calls), f"repeated: {sorted(recorded & set(calls))}"
        before, recorded = recorded, killed.recorded()
        assert before <= recorded, f"lost: {sorted(before - recorded)}"
        print(f"kill {landed:2} {moment:16} {len(calls):5} calls made, {len(recorded):5} of {total} recorded")

    with killed.start(resume=True) as child:
        summary, code = json.load(child.stdout), child.wait()
    made.update(calls := killed.calls())
    assert sorted([*recorded, *calls]) == sorted(clean.calls()), (
        "the last run did not make just what was left"
    )
    assert killed.scores() == clean.scores()
    assert code == expected[1]
    for key in ("verdict", "items", "passed", "failed", "inconclusive"):
        assert summary[key] == expected[0][key], key
    assert (killed.out / "report.html").read_text().rstrip().endswith("</html>")
    print(
        f"{kills} kills: the same scores as a clean run, and nothing recorded was repeated. "
        f"{made.total() - total} calls that a kill cut off before their record were made again."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), options.kills, options.cases, random.Random(options.seed))
