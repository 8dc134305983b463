"""evalnest's own CPU for each turn of a conversation, with an agent and a user that answer at once.

    python benchmarks/conversations.py [--turns 4000]

Each row is a whole `evaluate` on asyncio with one check, divided by its turns; the best of three. The last
column takes off the cost of building the `history` that the agent and the user are given.
"""

import argparse
import asyncio
import sqlite3
import time
import timeit
from contextlib import closing

import evalnest
from evalnest import Case, Message, metrics
from evalnest.transcripts import to_chat
from harness.tables import duration, header, row

TARGET = 150e-6


def sync_agent(query, history):
    return "ok"


async def async_agent(query, history):
    return "ok"


def database():
    return closing(sqlite3.connect(":memory:"))


def per_turn(agent, environment, turns, total):
    async def user(history):
        return "more" if len(history) < 2 * turns else None

    cases = [Case(str(number)) for number in range(total // turns)]
    options = {"agent": agent, "user": user, "environment": environment, "max_turns": turns}
    began = time.process_time()
    report = asyncio.run(evalnest.evaluate(cases, [metrics.non_empty()], **options))
    spent = time.process_time() - began
    assert report.summary()["passed"] == len(cases)
    return spent / len(cases) / turns


def history_cost(turns):
    """A turn builds two histories, which on average hold as many messages as the conversation has turns."""
    messages = [Message("user", "more")] * turns
    return 2 * min(timeit.repeat(lambda: to_chat(messages), timer=time.process_time, number=200)) / 200


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=4000, help="in all, for each row")
    total, missed = parser.parse_args().turns, False
    header("Conversation", "Turns", "CPU a turn", "Without the history")
    for name, agent, environment in [
        ("Async agent", async_agent, None),
        ("Sync agent", sync_agent, None),
        ("Async agent, sync SQLite environment", async_agent, database),
    ]:
        for turns in (5, 50):
            cost = min(per_turn(agent, environment, turns, total) for _ in range(3))
            row(name, str(turns), duration(cost), duration(cost - history_cost(turns)))
            missed |= name == "Async agent" and cost > TARGET
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
