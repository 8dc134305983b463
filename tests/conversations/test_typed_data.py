"""Values that JSON lacks give the same verdict live, from a journal and from an exported case."""

import dataclasses
import enum
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import numpy
import pydantic
import pytest

from evalnest import (
    Case,
    ExpectedCall,
    Item,
    Message,
    ToolCall,
    evaluate_sync,
    export_failures,
    load_cases,
    load_report,
    metrics,
    redact_text,
)
from evalnest.metrics import match

Status = enum.Enum("Status", {"PAID": "paid", "OPEN": "open"})
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@dataclasses.dataclass
class Invoice:
    status: str = "paid"
    card: str = dataclasses.field(default="", repr=False)


class Payment(pydantic.BaseModel):
    amount: Decimal = pydantic.Field(gt=0)
    due_on: date = pydantic.Field(default=date(2026, 3, 1), alias="dueOn")


def row(**fields):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute(f"SELECT {', '.join(f':{key} AS {key}' for key in fields)}", fields).fetchone()


class Books:
    def __init__(self):
        self.value, self.tools = None, [self.note]

    def note(self, **fields):
        self.value = fields["v"]

    def state(self):
        return {"v": self.value}


def noting(value, *, reports):
    def agent(query, tools):
        tools[0](v=value)
        calls = [ToolCall("note", {"v": value})] if reports else []
        return [Message("assistant", "Done", calls)]

    return agent


@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (Invoice(), Invoice(), Invoice("open")),
        (Payment(amount="5.50"), Payment(amount="5.5"), Payment(amount="6")),
        ({"id": 7}, row(id=7), row(id=8)),
        ("paid", Status.PAID, Status.OPEN),
        (19.99, Decimal("19.99"), Decimal("19.98")),
        (Decimal("1234567890.123456789"), Decimal("1234567890.1234567890"), Decimal("1234567890.123456788")),
        (match.tolerance(Decimal("33.33"), Decimal("0.01")), Decimal(100) / 3, Decimal(101) / 3),
        ("2026-03-01", date(2026, 3, 1), date(2026, 3, 2)),
        (NOON, NOON, NOON.replace(tzinfo=None)),
        ("2026-03-01 13:00:00+01:00", NOON, NOON.replace(hour=13)),
        ("2026-03-01T12:00:00", numpy.datetime64("2026-03-01T12", "ns"), numpy.datetime64("2026", "ns")),
        (timedelta(days=30), timedelta(days=30), timedelta(days=3)),
        (b"\xffa", b"\xffa", b"\xffb"),
        ([2, 10], {10, 2}, {2}),
        ({7: 1, UUID(int=1): 2}, {7: 1, UUID(int=1): 2}, {7: 1, UUID(int=2): 2}),
        (numpy.True_, True, 1),
        (numpy.int64(5), 5, "5"),
        (numpy.arange(1001), numpy.arange(1001), numpy.arange(1001) * (numpy.arange(1001) != 500)),
    ],
)
def test_every_route_gives_the_same_verdict(tmp_path, expected, right, wrong, reports):
    checks = [metrics.state_matches(), metrics.tool_calls_match()]

    def verdicts(report):
        return {score.verdict for score in report.items[0].scores.values()}

    def run(cases, value, **options):
        return evaluate_sync(
            cases, checks, agent=noting(value, reports=reports), environment=Books, **options
        )

    case = Case(
        "Note it", expected_state={"v": expected}, expected_calls=[ExpectedCall("note", {"v": expected})]
    )
    for value, verdict in (right, "pass"), (wrong, "fail"):
        live = run([case], value, journal=tmp_path / verdict)
        again = evaluate_sync([load_report(tmp_path / verdict).items[0].item], checks)
        assert verdicts(live) == verdicts(again) == {verdict}
    export_failures(live, tmp_path / "failed.yaml")
    exported = load_cases(tmp_path / "failed.yaml")
    assert [verdicts(run(exported, value)) for value in (right, wrong)] == [{"pass"}, {"fail"}]


def test_each_conversation_has_its_own_objects_and_shares_what_cannot_be_copied():
    lock, seen = threading.Lock(), []

    def agent(query, case):
        data = case.metadata
        seen.append((data["invoice"].status, len(data["ids"]), data["lock"]))
        data["invoice"].status = "refunded"
        data["ids"].add(2)
        return "Done"

    case = Case("Refund", metadata={"invoice": Invoice(), "ids": {1}, "lock": lock})
    assert evaluate_sync([case], [metrics.non_empty()], agent=agent, repetitions=3).verdict == "pass"
    assert seen == [("paid", 1, lock)] * 3


@pytest.mark.parametrize(
    ("returned", "verdict"), [({"error": "declined"}, "fail"), ("Error: declined", "fail"), ("Paid", "pass")]
)
def test_a_watched_tool_fails_by_what_it_returns(returned, verdict):
    def agent(query, tools):
        tools[0]()
        return [Message("assistant", "Done")]

    shop = SimpleNamespace(tools=[lambda: returned])
    report = evaluate_sync(["Pay"], [metrics.tool_success()], agent=agent, environment=lambda: shop)
    assert report.verdict == verdict


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        (Payment(amount="5.50"), "pass"),
        ({"amount": "5.50", "dueOn": "2026-03-01"}, "pass"),
        ({"amount": "abc"}, "fail"),
        ({"amount": "-5"}, "fail"),
        ({"amount": 5, "dueOn": "soon"}, "fail"),
    ],
)
def test_a_model_validates_the_output_itself(output, verdict):
    assert evaluate_sync([Item(output=output)], [metrics.output_schema(Payment)]).verdict == verdict


def test_text_in_bytes_or_hidden_from_a_repr_is_checked_and_redacted(tmp_path):
    secret = "secret card"
    calls = [ToolCall("pay", {"note": secret.encode(), "invoice": Invoice(card=secret)})]
    item = Item(tool_calls=calls, metadata={"row": row(card=secret), "invoice": Invoice(card=secret)})
    hide = redact_text(lambda text: text.replace(secret, "#"))
    assert (
        evaluate_sync([item], [metrics.never_says(secret)], redact=hide, journal=tmp_path).verdict == "fail"
    )
    assert secret.encode() not in (tmp_path / "journal.sqlite").read_bytes()


def test_an_export_keeps_the_cases_own_turns_and_data_and_not_the_users(tmp_path):
    def user(history):
        return "Charge" if len(history) == 4 else None

    case = Case("Hello", followups=["Find A1"], metadata={"risk_score": 0.9})
    report = evaluate_sync([case], [metrics.contains("no")], agent=lambda query, history: "ok", user=user)
    export_failures(report, tmp_path / "failed.yaml")
    (exported,) = load_cases(tmp_path / "failed.yaml")
    assert (exported.followups, exported.metadata) == (case.followups, case.metadata)


def test_loaded_cases_all_run_after_a_look_at_one_and_in_a_second_run(tmp_path):
    (tmp_path / "cases.yaml").write_text("- {query: a, expected: b}\n- {query: c, expected: c}")
    cases = load_cases(tmp_path / "cases.yaml")
    assert next(cases).query == "a"
    for _ in range(2):
        assert [each.verdict for each in evaluate_sync(cases, agent=lambda query: query).items] == [
            "fail",
            "pass",
        ]
