import contextvars
import dataclasses
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import anyio
import pytest
from conversations.playing import play
from hosts import on_every_loop

from evalnest import Case, UsageError, load_cases


class Shop:
    def __init__(self, case):
        self.db = sqlite3.connect(":memory:")
        self.db.row_factory = sqlite3.Row
        self.db.execute("CREATE TABLE refunds (id TEXT)")

    def refund(self, order):
        with self.db:
            self.db.execute("INSERT INTO refunds VALUES (?)", (order,))
        return "done"

    def state(self):
        return list(self.db.execute("SELECT id FROM refunds"))


@contextmanager
def sync_shop(case):
    shop = Shop(case)
    yield shop
    shop.db.close()


@asynccontextmanager
async def async_shop(case):
    async with anyio.create_task_group():
        shop = Shop(case)
        yield shop
        shop.db.close()


def sync_agent(query, environment):
    return environment.refund(query)


async def async_agent(query, environment):
    await anyio.lowlevel.checkpoint()
    return environment.refund(query)


async def agent_with_tool_threads(query, environment):
    return await anyio.to_thread.run_sync(environment.refund, query)


@on_every_loop
@pytest.mark.parametrize("agent", [sync_agent, async_agent, agent_with_tool_threads])
@pytest.mark.parametrize("shop", [sync_shop, async_shop, Shop])
def test_an_ordinary_sqlite_environment_works_with_any_agent(run, agent, shop):
    items = run(lambda: play([Case("A1"), Case("A2")], agent, environment=shop))
    assert [(item.response, item.state) for item in items] == [("done", [{"id": f"A{n}"}]) for n in (1, 2)]


async def test_200_conversations_share_no_state():
    cases = [Case(f"A{number}") for number in range(200)]
    items = await play(cases, agent_with_tool_threads, environment=sync_shop, concurrency=16)
    assert [item.state for item in items] == [[{"id": case.query}] for case in cases]


DATABASE = contextvars.ContextVar("database")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    db: sqlite3.Connection


def one(db):
    return db.execute("SELECT 1").fetchone()[0]


def in_a_variable(db):
    DATABASE.set(db)


@pytest.mark.parametrize(
    ("hold", "use"),
    [
        (lambda db: db, one),
        (lambda db: {"dbs": [db]}, lambda held: one(held["dbs"][0])),
        (lambda db: (db.cursor(), 0), lambda held: one(held[0])),
        (Slotted, lambda held: one(held.db)),
        (lambda db: SimpleNamespace(tools=[lambda: one(db)]), lambda held: held.tools[0]()),
        (lambda db: SimpleNamespace(tools=[partial(one, db)]), lambda held: held.tools[0]()),
        (in_a_variable, lambda _: one(DATABASE.get())),
        (lambda db: db, lambda db: int(isinstance(db, sqlite3.Connection) and db.cursor().connection == db)),
    ],
)
async def test_a_connection_works_from_any_thread_wherever_it_is_held(hold, use):
    def shop():
        db = sqlite3.connect(":memory:")
        yield hold(db)
        db.close()

    def agent(query, environment):
        with ThreadPoolExecutor(1) as pool:
            return str(pool.submit(contextvars.copy_context().run, use, environment).result())

    (item,) = await play([Case("q")], agent, environment=shop)
    assert (item.response, item.error, item.unreadable) == ("1", None, None)


async def test_a_connection_that_any_thread_may_use_is_left_alone():
    db = sqlite3.connect(":memory:", check_same_thread=False)
    shared = SimpleNamespace(db=db)
    await play([Case("q")], lambda query: "a", environment=lambda: shared)
    assert shared.db is db
    db.close()


@pytest.mark.parametrize("handled", [False, True])
async def test_a_connection_that_was_not_found_does_not_fail_the_agent(handled):
    class Globals:
        db = None

    def shop():
        Globals.db = sqlite3.connect(":memory:")
        yield SimpleNamespace(tools=[lambda: one(Globals.db)])
        Globals.db.close()

    def agent(query, tools):
        with suppress(*[sqlite3.Error] * handled):
            tools[0]()
        return "Sorry"

    (item,) = await play([Case("q")], agent, environment=shop)
    assert (item.error, item.ended) == (None, "environment_error")
    assert "check_same_thread=False" in item.unreadable


async def test_a_slow_first_import_takes_no_conversations_time(monkeypatch):
    def slowly():
        monkeypatch.undo()
        time.sleep(1.1)
        return anyio.CancelScope()

    monkeypatch.setattr(anyio, "CancelScope", slowly)
    (item,) = await play([Case("q")], lambda query: "a", environment=object, timeout=1)
    assert (item.response, item.unreadable) == ("a", None)


def logged(kind, log):
    @contextmanager
    def sync(case):
        log.append("up")
        yield object()
        log.append("down")

    @asynccontextmanager
    async def asynchronous(case):
        log.append("up")
        yield object()
        await anyio.sleep(0.01)
        log.append("down")

    return sync if kind == "sync" else asynchronous


@on_every_loop
@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("ending", ["raises", "exits", "hangs", "blocks"])
def test_each_environment_is_torn_down_before_the_next_is_set_up(run, kind, ending):
    log, released = [], threading.Event()

    async def raises(query):
        raise ValueError("no")

    async def exits(query):
        raise SystemExit

    async def hangs(query):
        await anyio.sleep_forever()

    agent = {"raises": raises, "exits": exits, "hangs": hangs, "blocks": lambda query: released.wait()}[
        ending
    ]
    options = {"environment": logged(kind, log), "concurrency": 1, "timeout": 60}
    if ending in ("hangs", "blocks"):
        options["timeout"] = 0.3
    try:
        items = run(lambda: play([Case("a"), Case("b")], agent, **options))
    finally:
        released.set()
    assert log == ["up", "down"] * 2
    assert {item.ended for item in items} == {"timeout" if ending in ("hangs", "blocks") else "agent_error"}
    assert all(item.error and not item.unreadable for item in items)


@on_every_loop
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_tear_down_runs_on_cancellation(run, kind):
    log = []

    async def main():
        async def agent(query):
            scope.cancel()
            await anyio.sleep_forever()

        with anyio.CancelScope() as scope:
            await play([Case("a")], agent, environment=logged(kind, log))

    run(main)
    assert log == ["up", "down"]


@pytest.mark.parametrize("step", ["set-up", "state()", "tear-down"])
@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_fault_in_the_environment_is_not_the_agents(step, fault):
    released = threading.Event()

    def at(now):
        if now == step:
            released.wait() if fault == "hangs" else 1 / 0

    def shop(case):
        at("set-up")
        yield SimpleNamespace(state=lambda: at("state()"))
        at("tear-down")

    try:
        timeout = 0.2 if fault == "hangs" else 60
        (item,) = await play([Case("q")], lambda query: "a", environment=shop, timeout=timeout)
    finally:
        released.set()
    assert (item.error, item.ended, item.query) == (None, "environment_error", "q")
    why = "no answer in 0.2 s" if fault == "hangs" else "ZeroDivisionError: division by zero"
    assert item.unreadable == f"the environment's {step} failed: {why}"


@on_every_loop
def test_a_crash_in_an_environments_own_task_is_not_the_agents(run):
    async def crash():
        raise OSError("the server died")

    async def shop(case):
        async with anyio.create_task_group() as group:
            group.start_soon(crash)
            yield

    async def agent(query):
        await anyio.sleep_forever()

    (item,) = run(lambda: play([Case("q")], agent, environment=shop))
    assert (item.error, item.ended) == (None, "environment_error")
    assert "the server died" in item.unreadable


async def test_an_expected_state_needs_a_state():
    case = Case("q", expected_state={"a": 1}, origin="cases.yaml:7")
    with pytest.raises(UsageError, match=r"cases\.yaml:7: .* give an environment"):
        await play([case], str)
    (item,) = await play([case], lambda query: "a", environment=object)
    assert item.ended == "environment_error"


async def test_each_conversation_gets_its_own_mutable_copy_of_the_case():
    case = Case("q", metadata={"orders": []})

    def agent(query, case, environment):
        case.metadata["orders"].append(query)
        return "a"

    items = await play([case] * 3, agent, environment=lambda case: SimpleNamespace(state=case.metadata))
    assert [item.state for item in items] == [{"orders": ["q"]}] * 3
    assert [item.metadata for item in items] == [{"orders": []}] * 3


async def test_a_case_files_metadata_mapping_is_the_cases_metadata(tmp_path):
    (path := tmp_path / "cases.yaml").write_text("- {query: q, shop: a, metadata: {orders: [A1], shop: b}}")
    (item,) = await play(
        list(load_cases(path)), str, environment=lambda case: SimpleNamespace(state=case.metadata)
    )
    assert (item.state["orders"], item.state["shop"]) == (["A1"], "a")
    assert item.metadata == {"shop": "a", "metadata": {"orders": ["A1"], "shop": "b"}}


@pytest.mark.parametrize("given", [object(), sync_shop(None), lambda case, other: None])
async def test_what_cannot_make_an_environment_is_refused(given):
    with pytest.raises(UsageError, match="environment"):
        await play([Case("q")], str, environment=given)
