import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import trio

from evalnest import Item, Score, Source, UsageError, evaluate, evaluate_sync, open_service
from evalnest.kernel import ProcessRuntime

ONE = ProcessRuntime(processes=1)


def scores(report):
    return {result.id: next(iter(result.scores.values())) for result in report.items}


def items(*ids):
    return [Item(id=id, response="text") for id in ids]


def test_code_that_holds_the_gil_is_stopped_with_all_that_it_started(tmp_path, eventually, gone):
    def metric(item):
        if item.id == "stuck":
            child = subprocess.Popen(["sleep", "600"])
            (tmp_path / "pids").write_text(f"{os.getpid()} {child.pid}")
            re.match(r"(a+)+$", "a" * 80 + "b")
        return True

    before = set(psutil.Process().children())
    found = scores(evaluate_sync(items("stuck", "next"), [Source("s", [metric], runtime=ONE, timeout=0.5)]))
    assert found["stuck"].reason == "skipped (timeout): no answer in 0.5 s"
    assert found["next"].verdict == "pass"  # its wait for the worker and the restart were not counted
    eventually(lambda: all(gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))
    assert set(psutil.Process().children()) <= before


def test_each_mishap_is_the_outcome_of_its_own_call(capfd):
    class Unavailable(Exception):
        def __init__(self, *, status_code):
            super().__init__("try later")
            self.status_code, self.lock = status_code, threading.Lock()

    def metric(item):
        print("chatter")
        os.write(1, b"\x00" * 9)
        match item.id:
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "result":
                return threading.Lock()
            case "exception":
                raise Unavailable(status_code=503)
            case "interrupt":
                raise KeyboardInterrupt
        return True

    given = items("killed", "result", "exception", "interrupt", "fine")
    given.append(Item(id="item", response="text", metadata={"lock": threading.Lock()}))
    found = scores(evaluate_sync(given, [Source("s", [metric], runtime=ONE)]))
    assert found["killed"].reason.startswith("skipped (crashed): the worker process died of signal 9")
    assert "the result cannot be pickled" in found["result"].reason
    assert found["exception"].reason == "skipped (outage): Unavailable: try later"
    assert "KeyboardInterrupt" in found["interrupt"].reason
    assert "the item cannot be pickled" in found["item"].reason
    assert found["fine"].verdict == "pass"
    printed = capfd.readouterr()
    assert "chatter" in printed.err and not printed.out


async def test_a_few_workers_serve_all_calls_on_the_hosts_kind_of_loop():
    async def pid(item):
        await trio.sleep(0)
        return Score(1.0, str(os.getpid()))

    report = await evaluate(items(*map(str, range(60))), [Source("s", [pid], runtime="process")])
    assert report.verdict == "pass"
    pids = {score.reason for score in scores(report).values()}
    assert str(os.getpid()) not in pids
    assert len(pids) <= max(os.cpu_count(), 2)


def test_a_worker_that_dies_while_idle_costs_no_item(eventually, gone):
    async def pid(item):
        await asyncio.sleep(0)
        return Score(1.0, str(os.getpid()))

    with open_service([Source("s", [pid], runtime=ONE)]) as service:
        first = int(service.submit(*items("a")).result_sync().scores["s:pid"].reason)
        os.kill(first, signal.SIGKILL)
        eventually(lambda: gone(first))
        assert service.submit(*items("b")).result_sync().verdict == "pass"


def test_start_up_has_a_bound_of_its_own():
    class SlowToLoad:
        def __call__(self, item):
            return True

        def __reduce__(self):
            return time.sleep, (600,)

    source = Source("s", [SlowToLoad()], runtime=ProcessRuntime(startup=0.2))
    assert "no worker process was ready in 0.2 s" in scores(evaluate_sync(items("a"), [source]))["a"].reason


def test_a_function_that_cannot_be_sent_is_refused_at_once():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"source 's' cannot send .*lock"):
        evaluate_sync(items("a"), [Source("s", [lambda item: lock.locked()], runtime="process")])


SCRIPT = """
import os, re, evalnest
def stuck(item):
    print(os.getpid())
    re.match(r"(a+)+$", "a" * 80 + "b")
evalnest.evaluate_sync([evalnest.Item(response="text")], [evalnest.Source("s", [stuck], runtime="process")])
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_an_unguarded_script(ending, tmp_path, eventually, gone):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, process_group=0) as parent:
        worker = int(parent.stderr.readline())
        family = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
        assert worker in family
        os.killpg(parent.pid, ending)  # the whole foreground group, as a terminal does
        eventually(lambda: all(map(gone, family)))
        assert b"_process_worker" not in parent.stderr.read()
