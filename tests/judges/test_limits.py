"""Slots, pauses, the spend cap, the cache and votes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
import trio
from judges.samples import PLAIN, each, many, run, score, scores, verdict

from evalnest import Breaker, Cause, Item, Source, Usage, UsageError, evaluate, evaluate_sync, metrics
from evalnest.llm.budget import CostBudget
from evalnest.metrics import FunctionJudge, Jury, presets
from evalnest.testing import Completion, Delay, Fault, Hang, ScriptedJudge, Verdicts


def test_judges_on_one_endpoint_share_its_slots_across_threads(server, judge_with):
    server.script(Delay(0.005))
    with ThreadPoolExecutor() as threads:
        reports = list(
            threads.map(lambda _: run(many(20), presets.quality(judge_with(concurrency=3))), "abc")
        )
    assert [report.verdict for report in reports] == ["pass"] * 3
    assert 1 < server.peak <= 3


async def test_waiting_for_a_slot_is_not_timed(autojump_clock):
    class Slow(ScriptedJudge):
        async def complete(self, prompt):
            await trio.sleep(9)
            return await super().complete(prompt)

    autojump_clock.autojump_threshold = 0.005
    source = Source("judged", presets.quality(Slow(concurrency=1)), timeout=10, concurrency=16)
    assert (await evaluate(many(16), [source])).verdict == "pass"


def test_a_stalled_model_takes_no_slots_from_another(server, judge_with):
    other_is_done = trio.Event()

    async def answer(request):
        if sum(each.json["model"] == "well" for each in server.requests) == 5:
            other_is_done.set()
        if request.json["model"] == "stalled":
            await other_is_done.wait()

    server.script(answer)
    sources = [
        Source(name, [metrics.relevance(judge_with(name, concurrency=1))], deadline=30)
        for name in ("stalled", "well")
    ]
    assert evaluate_sync(many(5), sources).verdict == "pass"


def test_retry_after_holds_back_every_caller_and_is_not_timed(server, judge_with):
    server.script([Fault(429, retry_after=0.6)])
    report = run(many(4), [metrics.relevance(judge_with(concurrency=1, retries=1))], timeout=0.5)
    assert report.verdict == "pass"
    first, *rest = server.requests
    assert min(request.time for request in rest) - first.time >= 0.6


def test_a_very_long_retry_after_is_an_outage_without_further_calls(server, judge_with):
    server.script(Fault(429, retry_after=86_400))
    metric = metrics.relevance(judge_with(concurrency=1, retries=1))
    report = run(many(3), [metric], breaker=Breaker(failures=100, cooldown=60))
    assert {s.cause for s in each(report)} == {Cause.OUTAGE}
    assert len(server.requests) == 1


def test_the_spend_cap_holds_across_calls_in_flight_and_across_runs(server, judge_with):
    server.script(Delay(0.002, Verdicts(usage=Usage(1_000_000, 0))))
    judge = judge_with(prices=(1, 1), max_cost=4.5)
    causes = [s.cause for s in each(run(many(40), [metrics.relevance(judge)]))]
    assert (causes.count(None), causes.count(Cause.BUDGET_SPENT), judge.spent) == (5, 35, 5)
    assert score(PLAIN, metrics.fluency(judge)).cause is Cause.BUDGET_SPENT
    assert len(server.requests) == 5


def test_a_server_that_reports_no_usage_still_spends_the_cap(server, judge_with):
    server.script(Verdicts(usage=None))
    report = run(many(20), [metrics.relevance(judge_with(prices=(1000, 1000), max_cost=1))])
    assert 0 < len(server.requests) < 5
    assert report.verdict == "inconclusive"


def test_a_cap_needs_a_price(judge_with):
    judge_with("gpt-4o-mini", max_cost=1).check()
    with pytest.raises(UsageError, match="prices="):
        judge_with(max_cost=1).check()


def test_a_used_judge_can_be_pickled(server, judge_with):
    judge = judge_with(prices=(10_000, 0), max_cost=9, concurrency=8)
    score(PLAIN, metrics.relevance(judge))
    copy, copies = cloudpickle.loads(cloudpickle.dumps((judge, presets.quality(judge))))
    assert (copy.concurrency, copy.max_cost, copy.spent) == (8, 9, 1)
    assert run([PLAIN], copies).verdict == "pass"
    assert len(server.requests) == 2


def test_the_cache_is_keyed_by_model_rubric_evidence_and_vote(server, judge_with, tmp_path):
    def asked(metric, item=PLAIN):
        before = len(server.requests)
        scores(item, presets.custom(metric))
        return [name for request in server.requests[before:] for name in request.criteria]

    judge = judge_with(cache=tmp_path)
    assert asked(metrics.relevance(judge)) == ["relevance"]
    assert asked(presets.quality(judge_with(cache=tmp_path))) == ["coherence", "fluency"]
    assert asked(metrics.relevance(judge, threshold=0.9)) == []
    assert asked(metrics.relevance(judge), Item(query=PLAIN.query, response="Bergen.")) == ["relevance"]
    assert asked(metrics.relevance(judge_with("other", cache=tmp_path))) == ["relevance"]
    assert asked(metrics.relevance(Jury(judge, samples=3))) == ["relevance"] * 2
    origin = score(PLAIN, metrics.relevance(judge)).provenance
    assert (origin.cached, origin.usage) == (True, Usage(0, 0, 0))


def test_the_cache_holds_only_valid_verdicts_and_its_faults_lose_none(server, judge_with, tmp_path, caplog):
    metric = metrics.relevance(judge_with(cache=tmp_path))
    server.script([verdict(9), verdict(9), verdict(2), verdict(4)])
    assert score(PLAIN, metric).value is None
    assert not list(tmp_path.iterdir())
    assert score(PLAIN, metric).value == score(PLAIN, metric).value == 0.25
    (file,) = tmp_path.glob("*/*")
    file.write_text('{"level": ')
    assert score(PLAIN, metric).value == 0.75
    assert run(many(3), [metrics.relevance(judge_with(cache=file))]).verdict == "pass"
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("votes", "expected", "value"),
    [
        ([5, 4, 1], "pass", 0.75),
        ([5, 2, 1], "fail", 0.25),
        ([5, 1], "fail", 0),
        ([5, 5, None], "pass", 1),
        ([5, 1, None], "inconclusive", None),
        ([5, None, None], "inconclusive", None),
    ],
)
def test_a_jury_decides_by_its_median_and_a_lost_vote_is_unknown(server, judge_with, votes, expected, value):
    replies = [Completion(refusal="No.") if level is None else verdict(level) for level in votes]
    server.script(lambda request: replies[int(request.json["model"])])
    result = score(PLAIN, metrics.relevance(Jury([judge_with(str(n)) for n in range(len(votes))])))
    assert (result.verdict, result.value, len(result.children)) == (expected, value, len(votes))


def test_a_users_asyncio_function_can_judge():
    async def model(prompt):
        await asyncio.sleep(0)
        return verdict(4) if "Oslo" in prompt.messages[-1]["content"] else "?"

    assert score(PLAIN, metrics.relevance(FunctionJudge("mine", model))).value == 0.75


def test_a_users_judge_that_blocks_or_raises_is_skipped():
    release = threading.Event()
    blocked = metrics.relevance(FunctionJudge("mine", lambda prompt: release.wait()))
    assert score(PLAIN, blocked, timeout=0.05, breaker=Breaker(failures=9, cooldown=1)).cause is Cause.TIMEOUT
    release.set()
    broken = score(PLAIN, metrics.relevance(FunctionJudge("mine", lambda prompt: 1 / 0)))
    assert broken.cause is Cause.ERROR
    assert "ZeroDivisionError" in broken.reason


@pytest.mark.parametrize("reply", [Verdicts(usage=Usage(0, 0)), Hang()])
def test_calls_that_report_zero_tokens_or_time_out_still_spend_the_cap(server, judge_with, reply):
    server.script(reply)
    judge = judge_with(prices=(10_000, 0), max_cost=1)
    report = run(many(5), presets.relevance(judge), timeout=0.3, breaker=Breaker(failures=99, cooldown=60))
    assert [found.cause for found in each(report)].count(Cause.BUDGET_SPENT) == 4


async def test_one_cheap_reply_does_not_open_the_cap_to_many_dear_ones(autojump_clock):
    budget, costs = CostBudget(0.05), iter([0.001, *[0.03] * 30])

    async def call():
        if (reserved := await budget.reserve(100, "characters")) is not None:
            await trio.sleep(1)
            budget.charge(next(costs), 100, "characters")
            budget.release(reserved)

    async with trio.open_nursery() as nursery:
        for _ in range(30):
            nursery.start_soon(call)
    assert 0.05 <= budget.spent <= 0.08
