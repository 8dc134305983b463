import os
import re
import signal
import threading
import time

import pytest

from evalnest import Breaker, Item, Score, Source, UsageError, evaluate_sync, metrics, open_service
from evalnest.providers import DaskRuntime


def items(count):
    return [Item(id=str(number), response="text") for number in range(count)]


def test_the_timeout_stops_a_stuck_call_and_ignores_time_in_the_queue(client, address):
    def metric(item):
        return item.id != "0" or re.match(r"(a+)+$", "a" * 80 + "b")

    others = client.map(time.sleep, [1, 1], pure=False)
    report = evaluate_sync(items(6), [Source("s", [metric], runtime=DaskRuntime(address), timeout=0.5)])
    assert [result.verdict for result in report.items] == ["inconclusive"] + ["pass"] * 5
    assert report.items[0].scores["s:metric"].reason == "skipped (timeout): no answer in 0.5 s"
    client.gather(others)


def test_a_service_keeps_its_breaker_and_leaves_no_process_behind(client, eventually, gone):
    def metric(item):
        if item.id != "0":
            raise ValueError("broken")
        return Score(1.0, str(os.getpid()))

    source = Source("s", [metric], runtime=DaskRuntime(client), breaker=Breaker(failures=2))
    with open_service([source]) as service:
        found = [service.submit(item).result_sync().scores["s:metric"] for item in items(4)]
    assert [score.cause for score in found] == [None, "error", "error", "circuit_open"]
    assert "ValueError: broken" in found[1].reason
    assert client.status == "running"
    eventually(lambda: gone(int(found[0].reason)))


def test_a_killed_worker_costs_no_item(address, tmp_path):
    def metric(item):
        if item.id == "3" and not (killed := tmp_path / "killed").exists():
            killed.touch()
            os.kill(os.getppid(), signal.SIGKILL)  # the Dask worker whose child this is
            time.sleep(600)
        return True

    report = evaluate_sync(items(8), [Source("s", [metric], runtime=DaskRuntime(address))])
    assert (tmp_path / "killed").exists()
    assert [result.verdict for result in report.items] == ["pass"] * 8


def test_an_unreachable_scheduler_is_named_once_and_hurts_no_other_source(dead_address, caplog):
    far = Source("far", [lambda item: True], runtime=DaskRuntime(dead_address))
    report = evaluate_sync(items(50), [far, metrics.non_empty()])
    assert (report.sources["local"].scored, report.sources["far"].skipped) == (50, 50)
    assert f"no Dask scheduler answers at {dead_address}" in report.sources["far"].last_error
    assert caplog.text.count("no Dask scheduler answers") == 1


def test_misuse_is_refused_at_once(dead_address):
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot send"):
        evaluate_sync(
            items(1), [Source("s", [lambda item: lock.locked()], runtime=DaskRuntime(dead_address))]
        )
    with pytest.raises(UsageError, match="is no cluster"):
        DaskRuntime(" ")
