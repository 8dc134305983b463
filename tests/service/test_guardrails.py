import threading

import anyio
import pytest
import trio
from hosts import on_every_loop

from evalnest import (
    Composite,
    Item,
    Message,
    Source,
    UsageError,
    load_report,
    metrics,
    open_service,
    redact_text,
)

GOOD, BAD = Item(query="q", response="booked"), Item(query="q", response="sorry")
LOCAL = Source("local", metrics.contains("booked"))


async def hangs(item):
    await anyio.sleep_forever()


def taking(seconds, verdict=True):
    async def slow(item):
        await trio.sleep(seconds)
        return verdict

    return slow


@on_every_loop
def test_the_named_sources_decide_and_the_item_is_counted_once_by_all(run, tmp_path):
    async def main():
        sources = [LOCAL, Source("other", lambda item: False)]
        async with open_service(sources, journal=tmp_path) as service:
            results = [await service.check(item, sources=["local"]) for item in (GOOD, BAD)]
        return results, service.statistics().sources

    results, sources = run(main)
    assert [(each.id, each.verdict, list(each.scores)) for each in results] == [
        ("item-1", "pass", ["local:contains"]),
        ("item-2", "fail", ["local:contains"]),
    ]
    assert [(each.submitted, each.scored) for each in sources.values()] == [(2, 2), (2, 2)]
    assert [(each.id, len(each.scores)) for each in load_report(tmp_path).items] == [
        ("item-1", 2),
        ("item-2", 2),
    ]


@on_every_loop
def test_the_budget_ends_the_wait_on_any_loop(run):
    async def main():
        async with open_service([hangs], drain=0) as service:
            return await service.check(GOOD, budget=0.01)

    result = run(main)
    assert (result.verdict, result.scores["local:hangs"].cause) == ("inconclusive", "timeout")


async def test_a_late_score_is_inconclusive_for_the_caller_and_still_counts(autojump_clock):
    async with open_service([LOCAL, Source("judged", taking(5))]) as service:
        result = await service.check(GOOD, budget=1)
        assert (result.verdict, result.scores["local:contains"].verdict) == ("inconclusive", "pass")
        assert trio.current_time() == pytest.approx(1, abs=0.1)
    assert service.snapshot().verdict == "pass"


@pytest.mark.parametrize(
    ("sources", "seconds"),
    [
        ([LOCAL, Source("judged", hangs)], 0),
        ([metrics.contains("booked"), hangs], 0),
        ([taking(2, False), hangs], 2),
    ],
)
async def test_one_failure_is_certain_without_the_rest(autojump_clock, sources, seconds):
    async with open_service(sources, drain=0) as service:
        assert (await service.check(BAD, budget=30)).verdict == "fail"
        assert trio.current_time() == seconds


async def test_a_composite_that_passes_at_worst_does_not_wait(autojump_clock):
    mostly = Composite("mostly", [(metrics.contains("booked"), 9), hangs], threshold=0.8)
    async with open_service([mostly], drain=0) as service:
        assert (await service.check(GOOD, budget=30)).verdict == "pass"
        assert trio.current_time() == 0


async def test_an_optional_source_is_waited_for_but_cannot_block_a_pass(autojump_clock):
    async with open_service([LOCAL, Source("extra", taking(2, False), required=False)]) as service:
        assert (await service.check(GOOD, budget=1)).verdict == "pass"
        assert (await service.check(GOOD, budget=3)).verdict == "fail"


async def test_it_goes_ahead_of_a_full_queue_and_keeps_to_the_concurrency(autojump_clock):
    running = []

    async def slow(item):
        assert not running
        running.append(item)
        await trio.sleep(1)
        return bool(running.pop())

    async with open_service([Source("slow", slow, concurrency=1, queue=100)], drain=0) as service:
        for _ in range(200):
            service.submit(GOOD)
        await trio.sleep(0.5)
        assert (await service.check(GOOD, budget=2)).verdict == "pass"


async def test_it_passes_a_full_intake():
    async with open_service([LOCAL, Source("own", lambda item: True)], drain=0) as service:
        assert [service.submit(GOOD) for _ in range(10_001)][-1].done
        assert (await service.check(GOOD, "local")).verdict == "pass"
        assert (await service.check(GOOD, "own", budget=30)).verdict == "pass"
        assert service.statistics().sources["own"].scored < 5000


def test_a_named_source_does_not_sample_the_item_out():
    with open_service([Source("rare", metrics.contains("booked"), sample=0)]) as service:
        assert service.check_sync(BAD).verdict == "fail"
    assert service.statistics().sources["rare"].pass_rate == 0


def test_redaction_applies_to_what_metrics_see_and_to_the_result(tmp_path):
    def quotes(item):
        raise ValueError(f"4111 and {item.response}")

    hide = redact_text(lambda text: text.replace("4111", "#"))
    with open_service([metrics.contains("4111"), quotes], redact=hide, journal=tmp_path) as service:
        result = service.check_sync(Item(response="card 4111"), budget=30)
    assert (result.item.response, result.scores["local:contains"].verdict) == ("card #", "pass")
    assert "# and card #" in result.scores["local:quotes"].reason
    assert "card 4111" not in repr(result) + repr(load_report(tmp_path).items)


def test_a_slow_redact_hook_costs_the_verdict_and_shows_nothing():
    release = threading.Event()
    with open_service([LOCAL], redact=lambda item: release.wait() and item) as service:
        result = service.check_sync(Item(response="secret"), budget=0.01)
        release.set()
    assert result.verdict == "inconclusive"
    assert "secret" not in repr(result)


def test_no_item_raises_and_misuse_does():
    turns = [m for said in ("sorry", "booked") for m in (Message("user", "go"), Message("assistant", said))]
    with open_service([LOCAL], split="per_turn") as service:
        assert service.check_sync(Item(messages=turns)).verdict == "fail"
        assert service.check_sync(None).verdict == "inconclusive"
        assert service.check_sync(Item(error="crashed")).verdict == "fail"
        for options in ({"sources": ["typo"]}, {"sources": []}, {"budget": None}):
            with pytest.raises(UsageError):
                service.check_sync(GOOD, **options)
    assert "not running" in service.check_sync(GOOD).scores["local:contains"].reason


async def test_a_source_starts_no_background_work_while_a_guardrail_is_about_to_be_decided(autojump_clock):
    began = []

    async def background(item):
        began.append(trio.current_time())
        await trio.sleep(0.001)
        return True

    async with open_service(Source("other", background, concurrency=1), drain=0) as service:
        await service.check(GOOD)
        for _ in range(2000):
            service.submit(GOOD)
        service.add_source(Source("guard", taking(0.015)))
        await trio.sleep(0.1)
        asked = trio.current_time()
        assert (await service.check(GOOD, "guard")).verdict == "pass"
        assert len([at for at in began if at > asked]) <= 4  # those that the evaluator already held
        await trio.sleep(0.1)
        assert began[-1] > asked + 0.1


@pytest.mark.parametrize("seconds", [0.002, 0.5])
async def test_a_stream_of_guardrails_starves_no_other_source(autojump_clock, seconds):
    sources = [Source("guard", taking(seconds), concurrency=1000), Source("other", taking(0))]
    async with open_service(sources, drain=0) as service, trio.open_nursery() as nursery:
        for _ in range(200):
            service.submit(GOOD)
        for _ in range(300):
            nursery.start_soon(service.check, GOOD, "guard")
            await trio.sleep(0.001)
        assert service.statistics().sources["other"].scored > 450
