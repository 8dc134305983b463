import asyncio
import functools
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from attrs import evolve

from evalnest import (
    Case,
    ExpectedCall,
    Item,
    JournalError,
    Source,
    ToolCall,
    evaluate,
    evaluate_sync,
    export_failures,
    load_cases,
    load_report,
    map_text,
    metrics,
    stored_items,
)

KILLABLE = Path(__file__).with_name("killable_run.py")


def scores(report):
    return [(result.id, result.scores) for result in report.items]


@pytest.mark.parametrize("keep", [None, 0])
def test_a_resume_counts_a_damaged_summary_again(tmp_path, keep):
    items = [Item(id=id, response=id) for id in "ab"]
    run = functools.partial(evaluate_sync, items, [metrics.equals("a")], journal=tmp_path, keep=keep)
    first = run()
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db, db:
        db.execute("""UPDATE blocks SET body = replace(body, '"local":[2', '"local":[3')""")
    assert load_report(tmp_path, lazy=True).sources["local"].scored == 3
    assert run(resume=True).sources == first.sources


def test_a_resumed_report_outlives_its_folder(tmp_path):
    items = [Item(id=id, response=id) for id in "ab"]
    run = functools.partial(evaluate_sync, items, [metrics.equals("a")], journal=tmp_path / "run")
    first, resumed = run(), run(resume=True)
    shutil.rmtree(tmp_path / "run")
    assert list(resumed.items) == list(first.items)


def test_resume_retries_only_what_was_skipped(tmp_path):
    calls, down = Counter(), {"b"}

    def agent(query):
        calls["agent"] += 1
        return query

    def steady(item):
        calls["steady"] += 1
        return True

    def flaky(item):
        calls["flaky"] += 1
        return 1 / (item.response not in down)

    def run(**options):
        return evaluate_sync(
            list("abc"),
            [steady, metrics.function(flaky, version="1")],
            agent=agent,
            journal=tmp_path,
            **options,
        )

    first = run()
    down.clear()
    second = run(resume=True)
    assert (first.verdict, second.verdict, second.info.id) == ("inconclusive", "pass", first.info.id)
    assert calls == {"agent": 3, "steady": 3, "flaky": 4}
    assert load_report(tmp_path).summary() == second.summary()


def test_a_predicate_still_runs_after_a_resume(tmp_path):
    expected = [ExpectedCall("f", {"n": metrics.match.predicate(lambda n: n > 1)})]
    item = Item(query="q", response="r", tool_calls=[ToolCall("f", {"n": 2})], expected_calls=expected)
    down = [True]

    def matching(item):
        return 1 / (not down) and metrics.tool_calls_match()(item)

    evaluate_sync([item], [matching], journal=tmp_path)
    down.clear()
    assert evaluate_sync([item], [matching], journal=tmp_path, resume=True).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": ["a", "B"]}, "the inputs changed"),
        ({"repetitions": 2}, "the repetitions changed"),
        ({"split": "per_turn"}, "the split changed"),
        ({"agent": lambda query: query}, "the agent changed.*allow_changed_agent"),
        ({"version": "2"}, "the version changed"),
        ({"sources": Source("other", metrics.contains("a"))}, "source 'local' was removed"),
        ({"resume": False}, "already holds a run"),
    ],
)
def test_a_changed_run_is_refused_with_the_cause_and_the_journal_untouched(tmp_path, change, cause):
    run = {"inputs": ["a", "b"], "sources": [metrics.contains("a"), lambda item: 1], "agent": str}
    evaluate_sync(**run, journal=tmp_path)
    before = (tmp_path / "journal.sqlite").read_bytes()
    with pytest.raises(JournalError, match=cause):
        evaluate_sync(**run | {"resume": True} | change, journal=tmp_path)
    assert (tmp_path / "journal.sqlite").read_bytes() == before


def test_a_stored_run_is_rescored_without_its_agent(tmp_path):
    evaluate_sync(["a", "b"], [metrics.non_empty()], agent=str.upper, repetitions=2, journal=tmp_path)
    report = evaluate_sync(stored_items(tmp_path), [metrics.equals("A")])
    assert [result.verdict for result in report.items] == ["pass", "pass", "fail", "fail"]


def test_failures_become_a_regression_dataset(tmp_path):
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    cases = [Case("good"), Case("bad", id="b", history=history, expected_output="good", tags=["t"])]
    evaluate_sync(cases, [metrics.equals()], agent=lambda query, history: query, journal=tmp_path)
    assert export_failures(tmp_path, tmp_path / "regressions.jsonl") == 1
    assert list(load_cases(tmp_path / "regressions.jsonl")) == [evolve(cases[1], metrics=["equals"])]


def test_kills_at_random_moments_change_no_score_and_repeat_nothing_recorded(tmp_path, kills=4):
    dice = random.Random(0)

    def start(folder):
        return subprocess.Popen([sys.executable, KILLABLE, folder], stdout=subprocess.PIPE, text=True)

    recorded = set()
    for attempt in range(kills + 1):
        with start(tmp_path / "killed") as child:
            calls = [child.stdout.readline() for _ in range(dice.randint(1, 60))]
            if attempt < kills:
                child.send_signal(signal.SIGKILL)
            calls += child.stdout.readlines()
        assert not recorded & set(calls)
        for result in load_report(tmp_path / "killed").items:  # another process's journal, left as it fell
            done = [key for key, score in result.scores.items() if score.value is not None]
            recorded |= {f"{what} {result.item.query}\n" for what in ("agent", *done)}

    with start(tmp_path / "clean") as child:
        assert recorded == set(child.stdout)
    assert scores(load_report(tmp_path / "killed")) == scores(load_report(tmp_path / "clean"))


def at_most(limit):
    return lambda item: len(item.response) <= limit


def none_of(words):
    return lambda item: item.response not in words


def logged(function):
    return functools.wraps(function)(lambda item: function(item))


class AtMost:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, item):
        return len(item.response) <= self.limit


def from_module(limit):
    exec(f"LIMIT = {limit}\ndef short(item): return len(item.response) <= LIMIT", namespace := {})
    return namespace["short"]


@pytest.mark.parametrize(
    "make",
    [
        at_most,
        AtMost,
        from_module,
        lambda n: none_of(["twelve chars"[:n] + "rs"]),
        lambda n: logged(at_most(n)),
    ],
)
def test_a_change_in_what_a_function_refers_to_is_a_change(tmp_path, make):
    def run(metric):
        return evaluate_sync([Item(response="twelve chars")], [metric], journal=tmp_path, resume=True)

    assert run(make(100)).verdict == run(make(100)).verdict == "pass"
    assert run(make(10)).verdict == load_report(tmp_path).verdict == "fail"


def test_resume_neither_undoes_redaction_nor_keeps_its_faults(tmp_path):
    items = [Item(id=id, response="r", expected_calls=[ExpectedCall("pay", {"card": "4111"})]) for id in "ab"]
    seen, down = [], [True]

    def redact(item):
        return 1 / 0 if down and item.id == "b" else map_text(item, lambda text: text.replace("4111", "#"))

    def flaky(item):
        seen.append(item.expected_calls[0].arguments["card"])
        return 1 / (not down)

    flaky = metrics.function(flaky, version="1")
    evaluate_sync(items, [flaky], redact=redact, journal=tmp_path)
    down.clear()
    assert evaluate_sync(items, [flaky], redact=redact, journal=tmp_path, resume=True).verdict == "pass"
    assert (seen, load_report(tmp_path).verdict) == (["#"] * 3, "pass")


def test_a_case_that_could_not_be_started_is_no_failure_and_runs_on_resume(tmp_path):
    released = threading.Event()

    def run():
        options = {"agent": lambda query: released.wait() and query, "concurrency": 16}
        timeout = 30 if released.is_set() else 0.05
        return evaluate_sync(
            ["q"] * 90, [metrics.non_empty()], **options, timeout=timeout, journal=tmp_path, resume=True
        )

    first = run().summary()
    released.set()
    assert first["inconclusive"] == run().summary()["passed"] > 10


def test_a_host_that_shuts_down_is_not_recorded_as_failing_agents(tmp_path):
    async def main():
        begun = asyncio.Event()

        async def agent(query):
            begun.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(
            evaluate(["q"] * 4, [metrics.non_empty()], agent=agent, journal=tmp_path, version="1")
        )
        await begun.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert (
        evaluate_sync(
            ["q"] * 4, [metrics.non_empty()], agent=str, journal=tmp_path, resume=True, version="1"
        ).verdict
        == "pass"
    )
