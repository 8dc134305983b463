import asyncio
import importlib
import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import uuid
from collections import Counter

import psutil
import pytest
import trio
from attrs import evolve
from distributed import Client, Scheduler, Worker

import evalnest
from evalnest import Breaker, Case, Composite, Item, Score, Source, UsageError, evaluate_sync, metrics
from evalnest.kernel import ProcessRuntime
from evalnest.llm.judge import Rejected
from evalnest.providers import OpenAIJudge
from evalnest.testing import Delay, LoopbackServer, ScriptedJudge

QUERIES = [f"question {number}" for number in range(40)]


def items(count):
    return [Item(id=str(number), query="why?", response=f"answer {number}") for number in range(count)]


def length(item):
    return len(item.response) % 7 / 6


def results(report):
    return [(result.id, result.verdict, result.scores, result.weights) for result in report.items]


def test_scores_ids_and_sampling_are_those_of_a_local_run_though_a_worker_is_killed(
    address, tmp_path, monkeypatch
):
    here, new_info = os.getpid(), evalnest.actors.batch.new_run_info
    monkeypatch.setattr(
        "evalnest.actors.batch.new_run_info", lambda *names: evolve(new_info(*names), id="seed")
    )

    async def agent(query):
        if query == "question 20" and os.getpid() != here and not (killed := tmp_path / "killed").exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if query == "question 3":
            raise ValueError("no answer")
        return query * int(query[-1])

    class Batches:
        batch_size = 7

        def evaluate(self, items):
            return {item.id: length(item) for item in items}

    sources = [
        Source("code", [Composite("both", [(metrics.non_empty(), 1), (length, 2)])]),
        Source("sampled", [length], sample=0.5),
        Source("batched", Batches()),
    ]
    local = evaluate_sync(QUERIES, sources, agent=agent, repetitions=2)
    with evalnest.open_run(iter(QUERIES), sources, agent=agent, repetitions=2, cluster=address) as run:
        events = Counter(event.type for event in run)
        report = run.report_sync()
    assert (tmp_path / "killed").exists()
    assert results(report) == results(local)
    assert events["item_started"] == events["agent_finished"] == events["item_settled"] == 80


async def test_a_trio_callers_coroutines_run_on_trio_in_every_worker(client):
    async def pid(item):
        await trio.sleep(0)
        return Score(1.0, str(os.getpid()))

    report = await evalnest.evaluate(items(50), [pid], cluster=client)
    pids = {int(result.scores["local:pid"].reason) for result in report.items}
    assert pids == set(client.run(os.getpid).values())


def test_a_judges_concurrency_and_cap_hold_across_workers_and_sources(address):
    with LoopbackServer(Delay(0.01)) as server:
        alone = OpenAIJudge("model", base_url=server.url, prices=(100, 0))
        evaluate_sync(items(1), [metrics.relevance(alone)])
        judge = evolve(alone, concurrency=3, max_cost=30 * alone.spent)
        sources = [Source(name, [metrics.relevance(judge)]) for name in ("one", "two")]
        report = evaluate_sync(items(40), sources, cluster=address)
    calls = len(server.requests) - 1
    assert server.peak <= 3
    assert 29 <= calls <= 31
    causes = Counter(score.cause for result in report.items for score in result.scores.values())
    assert causes == {None: calls, "budget_spent": 80 - calls}
    assert judge.spent == pytest.approx(calls * alone.spent, rel=0.02)


def test_a_simulated_user_shares_its_judges_concurrency_and_cap(address):
    def run(cases, judge):
        user = evalnest.SimulatedUser(judge)
        options = {"agent": lambda query, history: "Done.", "user": user, "cluster": address}
        return evaluate_sync([Case("Hi", goal="Be greeted")] * cases, [metrics.non_empty()], **options)

    with LoopbackServer(Delay(0.01, "[DONE]")) as server:
        alone = OpenAIJudge("model", base_url=server.url, prices=(100, 0))
        run(1, alone)
        judge = evolve(alone, concurrency=2, max_cost=20 * alone.spent)
        report = run(40, judge)
    calls = len(server.requests) - 1
    assert server.peak <= 2
    assert 19 <= calls <= 21
    assert Counter(result.item.ended for result in report.items) == {
        "user_done": calls,
        "user_error": 40 - calls,
    }
    assert judge.spent == pytest.approx(calls * alone.spent)


def test_a_conversation_that_outspends_its_shard_is_played_again(address):
    def talk(request):
        return "More" if "Chat" in request.messages[0]["content"] and len(request.messages) < 20 else "[DONE]"

    cases = [Case("Hi", goal="Chat" if number == 19 else "Be greeted") for number in range(20)]
    with LoopbackServer(talk) as server:
        user = evalnest.SimulatedUser(OpenAIJudge("model", base_url=server.url, prices=(1, 0), max_cost=100))
        options = {"agent": lambda query, history: "Hello", "user": user, "concurrency": 1}
        evaluate_sync(cases, [metrics.non_empty()], cluster=address, **options).assert_passed()


def test_environments_users_and_approvals_work_on_workers(address):
    class Shop:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")
            self.database.execute("CREATE TABLE refunds (id)")

        def state(self):
            return {"refunds": [id for (id,) in self.database.execute("SELECT id FROM refunds")]}

    def agent(query, environment, approve):
        if query != "Refund" and approve("refund"):
            environment.database.execute("INSERT INTO refunds VALUES (?)", [query])
        return "Which order?" if query == "Refund" else "Done."

    async def user(history, case):
        return case.id if len(history) == 2 else None

    cases = [
        Case("Refund", id=f"A{n}", approvals=[n > 0], expected_state={"refunds": [f"A{n}"]}) for n in range(6)
    ]
    options = {"agent": agent, "environment": Shop, "user": user, "repetitions": 2, "cluster": address}
    report = evaluate_sync(cases, [metrics.state_matches()], **options)
    assert [result.verdict for result in report.items] == ["fail"] * 2 + ["pass"] * 10


def test_sources_share_the_slots_of_a_judge_that_has_no_endpoint(address, tmp_path):
    class Alone(ScriptedJudge):
        async def complete(self, prompt):
            (tmp_path / "busy").mkdir()
            await trio.sleep(0.02)
            (tmp_path / "busy").rmdir()
            return await super().complete(prompt)

    judge = Alone(concurrency=1)
    sources = [Source(name, [metrics.relevance(judge)]) for name in ("one", "two")]
    assert evaluate_sync(items(8), sources, cluster=address).verdict == "pass"


def test_a_wrong_key_is_not_tried_again_by_every_shard(address, tmp_path):
    def refuse(prompt):
        (tmp_path / uuid.uuid4().hex).touch()
        raise Rejected("wrong key")

    source = Source("s", [metrics.relevance(ScriptedJudge(refuse))], concurrency=1)
    report = evaluate_sync(items(20), [source], cluster=address)
    assert all("wrong key" in result.scores["s:relevance"].reason for result in report.items)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_streaming_agent_is_called_as_in_a_local_run(address):
    def agent(query):
        yield from ("an ", "answer")

    assert (
        evaluate_sync(["why?"], [length], agent=agent, cluster=address).items[0].item.response == "an answer"
    )


def test_a_large_batch_that_meets_an_outage_is_held_over_once(address, tmp_path):
    class Down:
        batch_size = 25

        def evaluate(self, items):
            if len(items) > 1:  # the breaker's probe gets through
                (tmp_path / uuid.uuid4().hex).touch()
                raise ConnectionError("down")
            return {items[0].id: True}

    with evalnest.open_run(items(25), [Source("s", Down())], cluster=address) as run:
        assert run.wait_sync(30)
    assert (run.report_sync().sources["s"].skipped, len(list(tmp_path.iterdir()))) == (24, 2)


def test_a_sources_processes_serve_all_its_shards_and_end_with_the_run(address, eventually, gone):
    def pid(item):
        while item.id == "0":
            pass
        return Score(1.0, str(os.getpid()))

    source = Source("s", [pid], runtime=ProcessRuntime(processes=1), timeout=0.5)
    stuck, *others = [
        each.scores["s:pid"] for each in evaluate_sync(items(40), [source], cluster=address).items
    ]
    pids = {int(score.reason) for score in others}
    assert stuck.cause == "timeout" and len(pids) <= 3
    eventually(lambda: all(map(gone, pids)))


def test_losing_the_scheduler_logs_no_traceback(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

    async def main():
        async with (
            Scheduler(port=0, **options) as scheduler,
            Worker(scheduler.address, **options),
            evalnest.open_run(items(1), [lambda item: asyncio.sleep(600)], cluster=scheduler.address) as run,
        ):
            scheduler.stop()
            for stream in scheduler.client_comms.values():
                stream.abort()
            return await run.report()

    assert asyncio.run(main()).verdict == "inconclusive"
    assert not [
        record for record in caplog.records if record.name == "distributed.client" and record.exc_info
    ]


def test_a_case_that_never_ran_is_run_on_resume(address, tmp_path):
    cases = [Case("why?", metadata={"lock": threading.Lock()})]
    options = {"agent": lambda query: "so", "journal": tmp_path / "run", "fingerprint": "same"}
    assert evaluate_sync(cases, [metrics.non_empty()], cluster=address, **options).verdict == "inconclusive"
    assert evaluate_sync(cases, [metrics.non_empty()], resume=True, **options).verdict == "pass"


def test_a_hung_source_meets_its_deadline_and_a_broken_one_its_breaker(address):
    async def hang(item):
        await asyncio.sleep(600)

    sources = [
        Source("hung", [hang], deadline=0.5),
        Source("broken", [lambda item: 1 / 0], breaker=Breaker(failures=3), concurrency=2),
        Source("healthy", [length]),
    ]
    report = evaluate_sync(items(100), sources, cluster=address)
    assert report.sources["healthy"].scored == 100
    assert all("deadline of 0.5 s" in result.scores["hung:hang"].reason for result in report.items)
    causes = Counter(result.scores["broken:lambda"].cause for result in report.items)
    assert causes["circuit_open"] > 80 and causes["circuit_open"] + causes["error"] == 100


def test_a_deadline_stops_a_sources_shards_while_the_run_goes_on(address, tmp_path):
    async def hang(item):
        try:
            await asyncio.sleep(600)
        finally:
            (tmp_path / "stopped").touch()

    async def outlast(item):
        while not (tmp_path / "stopped").exists():
            await asyncio.sleep(0.02)
        return True

    sources = [Source("hung", [hang], deadline=2), Source("other", [outlast], timeout=30)]
    assert evaluate_sync(items(1), sources, cluster=address).sources["other"].scored == 1


def test_checks_still_run_while_a_sources_circuit_is_open(address):
    source = Source(
        "s", [lambda item: 1 / 0, metrics.non_empty()], breaker=Breaker(failures=1), concurrency=1
    )
    report = evaluate_sync(items(30), [source], cluster=address)
    assert report.items[-1].scores["s:lambda"].cause == "circuit_open"
    assert all(result.scores["s:non_empty"].verdict == "pass" for result in report.items)


def test_a_stopped_run_stops_its_shards_and_resumes_without_repeating(client, tmp_path, eventually):
    async def agent(query):
        with (tmp_path / "calls").open("a") as calls:
            print(query, file=calls)
        if query == "question 0" and not (tmp_path / "stopped").exists():
            try:
                (tmp_path / "began").touch()
                await asyncio.sleep(600)
            finally:
                (tmp_path / "stopped").touch()
        return "a secret"

    def discreet(item):
        return "secret" not in item.response

    def redact(item):
        return Item(id=item.id, query=item.query, response="[hidden]")

    options = {"agent": agent, "redact": redact, "journal": tmp_path / "run", "cluster": client}
    with evalnest.open_run(QUERIES, [discreet], **options) as run:
        eventually(lambda: run.statistics().settled == 39 and (tmp_path / "began").exists())
    eventually((tmp_path / "stopped").exists)
    report = evaluate_sync(QUERIES, [discreet], resume=True, **options)
    assert (report.verdict, len(report.items)) == ("pass", 40)
    assert Counter((tmp_path / "calls").read_text().splitlines()) == Counter([*QUERIES, "question 0"])


def test_a_lost_cluster_ends_the_run_as_incomplete(address, eventually, tmp_path, caplog):
    async def agent(query):
        (tmp_path / "began").touch()
        await asyncio.sleep(600)

    own = Client(address, set_as_default=False)
    with evalnest.open_run(QUERIES, [length], agent=agent, cluster=own) as run:
        eventually((tmp_path / "began").exists)
        own.close()
        report = run.report_sync()
    assert (report.verdict, report.info.complete) == ("inconclusive", False)
    assert "the run stopped early: the connection to the scheduler was lost" in caplog.text


def test_an_item_that_kills_every_worker_or_cannot_be_sent_is_skipped_alone(address):
    def fatal(item):
        return item.id != "0" or os.kill(os.getpid(), signal.SIGKILL)

    given = [*items(30), Item(id="locked", response="text", metadata={"lock": threading.Lock()})]
    report = evaluate_sync(given, [fatal], cluster=address)
    assert [result.scores["local:fatal"].cause for result in report.items] == [
        "crashed",
        *[None] * 29,
        "error",
    ]


def test_what_cannot_run_is_refused_before_any_work(address, dead_address, tmp_path):
    class Unloadable:
        def __call__(self, item):
            return True

        def __reduce__(self):
            return importlib.import_module, ("only_on_this_machine",)

    lock = threading.Lock()
    for metric, options, message in [
        (length, {"cluster": dead_address}, "no Dask scheduler answers"),
        (length, {"cluster": ""}, "is no cluster"),
        (length, {"cluster": address, "workers": 2}, "not both"),
        (length, {"workers": 0}, "whole number"),
        (lambda item: lock.locked(), {"cluster": address}, "source 'local' cannot be sent"),
        (Unloadable(), {"cluster": address}, "cannot load source 'local'.*only_on_this_machine"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluate_sync(items(1), [metric], journal=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


SUITE = """
import os, pathlib, time
cases = ["a", "b", "c"]
def agent(query):
    pathlib.Path("began").touch()
    while not os.path.exists("go"):
        time.sleep(0.02)
    print("chatter")
    return query
sources = [lambda item: item.response == item.query]
"""


def test_workers_listen_on_loopback_only_and_leave_nothing_behind(tmp_path, eventually, gone):
    (tmp_path / "suite.py").write_text(SUITE)
    (scratch := tmp_path / "tmp").mkdir()
    command = [os.path.join(os.path.dirname(sys.executable), "evalnest"), "run", "suite.py", "--workers", "2"]
    with subprocess.Popen(
        [*command, "--json"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as parent:
        eventually((tmp_path / "began").exists)
        family = psutil.Process(parent.pid).children(recursive=True)
        hosts = {each.laddr.ip for process in family for each in process.net_connections()}
        (tmp_path / "go").touch()
        assert json.load(parent.stdout)["passed"] == 3
        assert b"Traceback" not in parent.stderr.read()
    assert (parent.returncode, hosts) == (0, {"127.0.0.1"})
    assert all(gone(process.pid) for process in family)
    assert not list(scratch.iterdir())


def test_workers_with_another_evalnest_are_refused(client, monkeypatch):
    monkeypatch.setattr("evalnest.providers.dask.link.this_build", lambda: "9.0 (source 0)")
    with pytest.raises(UsageError, match=r"a worker has evalnest 0.*this process has 9\.0"):
        evaluate_sync(items(2), [length], cluster=client)


def test_a_judge_calls_the_server_of_the_run_and_not_of_the_worker(client, address, monkeypatch):
    with LoopbackServer() as ours, LoopbackServer() as theirs:
        monkeypatch.setenv("OPENAI_BASE_URL", ours.url)
        client.run(lambda url: os.environ.update(OPENAI_BASE_URL=url), theirs.url)
        try:
            report = evaluate_sync(items(2), [metrics.relevance(OpenAIJudge("model"))], cluster=address)
        finally:
            client.run(lambda: os.environ.pop("OPENAI_BASE_URL"))
    assert (report.verdict, len(ours.requests), len(theirs.requests)) == ("pass", 2, 0)
