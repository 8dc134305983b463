import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import trio
from attrs import evolve
from hosts import on_every_loop

from evalnest import (
    EventsMissed,
    Item,
    ItemSettled,
    Message,
    Source,
    ToolCall,
    ToolOutcome,
    UsageError,
    errors_and,
    load_report,
    map_text,
    metrics,
    open_service,
)
from evalnest.journal import SharedJournal

ITEM = Item(id="a", query="q", response="r")


async def hangs(item):
    await anyio.sleep_forever()


def counters(service, name):
    source = service.statistics().sources[name]
    assert source.submitted == source.scored + source.sampled_out + source.skipped + source.pending
    return source.scored, source.sampled_out, source.skipped, source.pending


@on_every_loop
def test_a_ticket_gives_the_result_under_the_submitters_context(run):
    user = contextvars.ContextVar("user")

    async def is_mine(item):
        return user.get() == item.id

    async def main():
        async with open_service([is_mine]) as service:
            tickets = []
            for name in "abc":
                user.set(name)
                tickets.append(service.submit(evolve(ITEM, id=name)))
            return [(await ticket.result()).verdict for ticket in tickets]

    assert run(main) == ["pass"] * 3


def test_threads_can_submit_at_once():
    with open_service([metrics.non_empty()]) as service, ThreadPoolExecutor(8) as pool:
        tickets = list(pool.map(service.submit, [ITEM] * 2000))
        assert {ticket.result_sync(30).verdict for ticket in tickets} == {"pass"}
    assert counters(service, "local") == (2000, 0, 0, 0)
    assert service.snapshot().summary()["passed"] == 2000


async def test_a_full_queue_sheds_visibly_and_shutdown_accounts_for_the_rest(autojump_clock):
    sources = [metrics.non_empty(), Source("hung", hangs, concurrency=1, queue=10)]
    async with open_service(sources, drain=7) as service:
        tickets = [service.submit(ITEM) for _ in range(100)]
        assert counters(service, "hung") == (0, 0, 0, 100)
        await trio.sleep(1)
        assert counters(service, "local") == (100, 0, 0, 0)
        assert counters(service, "hung") == (0, 0, 90, 10)
        assert service.statistics().sources["hung"].queue_depth == 9
        assert "queue of 10 was full" in service.statistics().sources["hung"].last_error
    assert trio.current_time() == 8
    causes = [(await ticket.result()).scores["hung:hangs"].cause for ticket in tickets]
    assert causes == ["cancelled"] * 10 + ["overloaded"] * 90


async def test_a_flood_is_refused_at_the_door_and_counted():
    async with open_service([metrics.non_empty()]) as service:
        last = [service.submit(ITEM) for _ in range(10_005)][-1]
        assert (await last.result()).scores["local:non_empty"].cause == "overloaded"
    assert counters(service, "local") == (10_000, 0, 5, 0)
    assert service.snapshot().verdict == "inconclusive"


async def test_nothing_that_is_submitted_raises():
    service = open_service([metrics.non_empty()], max_item_size=1000)
    early = service.submit(ITEM)
    async with service:
        odd = [None, {"what": 1}, Item(response="x" * 1001), Item(response="x", metadata={"m": [0] * 1000})]
        tickets = [service.submit(each) for each in odd]
    results = [await ticket.result() for ticket in (early, *tickets, service.submit(ITEM))]
    assert {result.verdict for result in results} == {"inconclusive"}
    assert "size limit of 1,000" in results[3].scores["local:non_empty"].reason
    assert service.statistics().sources["local"].submitted == 6


async def test_an_old_error_does_not_fail_a_later_turn():
    failed, fine = (ToolCall("f", outcome=outcome) for outcome in (ToolOutcome.ERROR, ToolOutcome.OK))
    turns = [
        m for call in (failed, fine) for m in (Message("user", "go"), Message("assistant", "done", (call,)))
    ]
    async with open_service([metrics.tool_success()]) as service:
        assert (await service.submit(Item(messages=turns)).result()).verdict == "pass"


async def test_sampling_keeps_every_error_and_weights_the_rest():
    failing, passing = (
        Item(query="q", response="r", tool_calls=[ToolCall("f", outcome=outcome)])
        for outcome in (ToolOutcome.ERROR, ToolOutcome.OK)
    )
    sources = [metrics.non_empty(), Source("sampled", metrics.tool_success(), sample=errors_and(0.1))]
    async with open_service(sources) as service:
        tickets = [service.submit(failing if number % 20 == 0 else passing) for number in range(6000)]
    verdicts = [(await ticket.result()).verdict for ticket in tickets]
    assert (verdicts.count("fail"), verdicts.count("pass")) == (300, 5700)
    assert counters(service, "sampled")[1] == pytest.approx(5130, abs=150)
    assert service.statistics().sources["sampled"].pass_rate == pytest.approx(0.95, abs=0.02)
    summary = service.snapshot().summary()
    assert summary["metrics"]["sampled:tool_success"]["mean"] == pytest.approx(0.95, abs=0.02)


async def test_sources_come_and_go_while_it_runs(autojump_clock):
    async with open_service([metrics.non_empty()]) as service:
        service.add_source(Source("hung", hangs))
        with pytest.raises(UsageError, match="duplicate"):
            service.add_source(Source("hung", hangs))
        held = service.submit(ITEM)
        await trio.sleep(1)
        service.remove_source("hung", drain=3)
        assert list((await service.submit(ITEM).result()).scores) == ["local:non_empty"]
        assert (await held.result()).scores["hung:hangs"].cause == "cancelled"
        assert trio.current_time() == 4


async def test_a_source_that_used_up_its_restarts_is_tried_again(autojump_clock, monkeypatch):
    async with open_service([metrics.non_empty()]) as service:
        with monkeypatch.context() as patch:
            patch.setattr("evalnest.actors.evaluator.run_checks", None)
            for _ in range(4):
                await service.submit(ITEM).result()
        assert "kept crashing" in (await service.submit(ITEM).result()).scores["local:non_empty"].reason
        await trio.sleep(31)
        assert (await service.submit(ITEM).result()).verdict == "pass"
        assert service.statistics().sources["local"].crashes == 4


async def test_statistics_give_latency_and_breaker_state(autojump_clock):
    async def slow(item):
        await trio.sleep(2)
        return True

    async with open_service([slow]) as service:
        await service.submit(ITEM).result()
    source = service.statistics().sources["local"]
    assert (source.latency_p50, source.latency_p95, source.breaker, source.pass_rate) == (2, 2, "closed", 1)


def test_nothing_unredacted_reaches_a_metric_a_sink_a_log_or_the_journal(tmp_path, caplog):
    seen = []

    def redact(item):
        if item.id == "unlucky":
            raise ValueError(f"cannot handle {item.response}")
        return evolve(item, response=item.response.replace("4111", "****"))

    def sink(event):
        seen.append(repr(getattr(event, "item", None)) + event.to_json())

    with open_service(
        [lambda item: seen.append(item.response) or True], redact=redact, sinks=[sink], journal=tmp_path
    ) as service:
        tickets = [service.submit(Item(id=id, response="card 4111 x")) for id in ("fine", "unlucky")]
    assert [ticket.result_sync().verdict for ticket in tickets] == ["pass", "inconclusive"]
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"card **** x" in stored
    assert "card 4111" not in f"{seen} {stored} {caplog.text}"


def test_map_text_reaches_every_copy_of_a_secret():
    call = ToolCall("pay", {"card": 4111, "note": ["my 4111"]}, "1", "charged 4111", ToolOutcome.OK)
    item = Item(
        query="use 4111",
        response="4111 used",
        tool_calls=[call],
        context=["4111"],
        metadata={"k": {"4111"}, "b": b"4111"},
    )
    hidden = map_text(item, lambda text: text.replace("4111", "#"))
    assert "4111" not in repr(hidden)
    assert (hidden.response, hidden.tool_calls[0].outcome) == ("# used", ToolOutcome.OK)


async def test_a_hung_redact_hook_leaves_no_ticket_open(autojump_clock):
    async with open_service([metrics.non_empty()], redact=hangs, drain=1) as service:
        tickets = [service.submit(ITEM) for _ in range(500)]
    assert all(ticket.done for ticket in tickets)
    assert counters(service, "local") == (0, 0, 500, 0)


async def test_a_slow_reader_is_told_how_many_events_it_missed():
    async with open_service([metrics.non_empty()]) as service:
        reader = service.events()
        for _ in range(4000):
            service.submit(ITEM)
    missed, *rest = [event async for event in reader]
    assert isinstance(missed, EventsMissed)
    assert missed.count + len(rest) == rest[-1].sequence == 12_001


def test_the_decorator_records_calls_and_changes_nothing_for_the_caller():
    service = open_service([metrics.contains("hello")])

    @service.record
    def plain(query):
        return 42 if query == "odd" else "hello"

    @service.record
    async def chat(user_id, messages):
        messages.append({"role": "assistant", "content": "hello again"})
        return messages

    @service.record
    async def failing(query):
        raise KeyError(query)

    @service.record
    async def streaming(query):
        yield "hel"
        yield "lo"

    async def main():
        async with service:
            assert (plain("hi"), plain("odd")) == ("hello", 42)
            assert len(await chat(7, [{"role": "user", "content": "again"}])) == 2
            with pytest.raises(KeyError):
                await failing("oops")
            assert [chunk async for chunk in streaming(query="flow")] == ["hel", "lo"]

    asyncio.run(main())
    assert [(result.item.query, result.verdict) for result in service.snapshot().items] == [
        ("hi", "pass"),
        ("odd", "fail"),
        ("again", "pass"),
        ("oops", "fail"),
        ("flow", "pass"),
    ]


def test_a_services_journal_continues_across_restarts_within_its_retention(tmp_path):
    for name in ("first", "second"):
        with open_service(Source(name, metrics.non_empty()), journal=tmp_path, retention=5) as service:
            for number in range(20):
                service.submit(evolve(ITEM, id=f"{name}-{number}")).result_sync(30)
    report = load_report(tmp_path)
    assert 5 <= len(report.items) < 10
    assert (report.items[-1].id, report.verdict) == ("second-19", "inconclusive")


def test_a_thread_can_follow_the_events():
    seen = []
    with open_service([metrics.non_empty()]) as service:
        follower = threading.Thread(target=lambda: seen.extend(service))
        follower.start()
        service.submit(ITEM)
    follower.join(30)
    assert [event.item_id for event in seen if isinstance(event, ItemSettled)] == ["a"]


async def test_a_removed_source_still_scores_what_was_submitted_before(autojump_clock):
    async with open_service([metrics.non_empty(), Source("strict", metrics.contains("never"))]) as service:
        tickets = [service.submit(ITEM) for _ in range(600)]
        service.remove_source("strict")
        assert {(await ticket.result()).verdict for ticket in tickets} == {"fail"}
    assert counters(service, "strict") == (600, 0, 0, 0)


async def test_a_ticket_for_several_turns_gives_the_worst():
    turns = [m for said in ("", "fine") for m in (Message("user", "go"), Message("assistant", said))]
    async with open_service([metrics.non_empty()], split="per_turn") as service:
        assert (await service.submit(Item(messages=turns)).result()).verdict == "fail"


async def test_a_silent_agent_does_not_pass_on_its_previous_turn():
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    async with open_service([metrics.non_empty()]) as service:
        service.record(lambda session, query, history: [*history, {"role": "user", "content": query}])(
            "s-1", "cancel", history
        )
    (result,) = service.snapshot().items
    assert (result.item.query, result.verdict) == ("cancel", "fail")


def test_an_item_nested_too_deeply_costs_no_neighbour_its_record(tmp_path):
    call = {"id": "1", "function": {"name": "f", "arguments": '{"x": ' + "[" * 600 + "]" * 600 + "}"}}
    deep = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a", "tool_calls": [call]}]
    with open_service([metrics.non_empty()], journal=tmp_path) as service:
        for number in range(200):
            service.submit(deep if number == 100 else Item(response="ok"))
    verdicts = [each.verdict for each in load_report(tmp_path).items]
    assert verdicts[:100] + verdicts[101:] == ["pass"] * 199
    assert service.statistics().journal_lost == 0


def test_a_clean_exit_waits_past_its_drain_for_a_slow_disk(tmp_path, monkeypatch):
    append, exiting = SharedJournal.append, threading.Event()

    def slow_append(journal, records, **options):
        exiting.wait(30)
        time.sleep(0.2)
        append(journal, records, **options)

    with open_service([metrics.non_empty()], journal=tmp_path, drain=0.01) as service:
        monkeypatch.setattr(SharedJournal, "append", slow_append)
        for ticket in [service.submit(Item(response="ok")) for _ in range(2000)]:
            ticket.result_sync(30)
        exiting.set()
    assert (load_report(tmp_path, lazy=True).overall.passed, service.statistics().journal_lost) == (2000, 0)
