from collections.abc import Sequence

import pytest

from evalnest import model as m
from evalnest.model.results import conclude
from evalnest.model.rollup import roll_up
from evalnest.reports import Gate, Report, Tally

AWKWARD = (
    '=1+1 <script>document.title="ran"</script><img src="pixel.png"> ]]> [a](b) | @someone `x` '
    "[bold]loud[/] {nb} \x1b[31m\x00\u202e\ud800 end"
)


def result(id, scores, **fields):
    item = m.Item(**{"id": id, "query": "q", "response": "r", **fields})
    sources = {key.partition(":")[0] for key in scores}
    return conclude(
        item, {s: m.Outcome({k: v for k, v in scores.items() if k.startswith(f"{s}:")}) for s in sources}
    )


def trip(id, *, sold_out=False, judged=True, case=None, workflow=False):
    search = m.ToolCall("search", {"to": "OSL"}, "c1", "NX 214", m.ToolOutcome.OK)
    outcome = ("Error: sold out", m.ToolOutcome.ERROR) if sold_out else ("booked", m.ToolOutcome.OK)
    book = m.ToolCall("book", {"flight": "NX 214"}, "c2", *outcome)
    messages = [m.Message("user", "Fly me to Oslo")]
    for call in (search, book):
        messages += [m.Message("assistant", calls=(call,)), m.Message("tool", call.result, call_id=call.id)]
    messages.append(m.Message("assistant", "Done."))
    steps = (m.Step("planner", messages=tuple(messages[1:3])), m.Step("booker", messages=tuple(messages[3:])))
    item = m.Item(
        id=id,
        case=case,
        messages=messages,
        tags=["europe"],
        expected_calls=[m.ExpectedCall("book", {"flight": "NX 214"})],
        telemetry=m.Telemetry(latency=1.5, usage=m.Usage(100, 10, 0.002)),
        workflow=m.Workflow(steps) if workflow else None,
    )
    fine = m.Score(1.0, name="tool_success")
    blamed = (m.Evidence("faulty calls", calls=[1]),)
    failed = m.Score(0.5, "book failed: Error: sold out", name="tool_success", evidence=blamed)
    tools = failed if sold_out else fine
    origin = m.Provenance(model="judge-1", rubric_version="7", usage=m.Usage(900, 100, 0.25))
    parts = [
        m.Score(0.9, "on topic", name="relevance", provenance=origin),
        m.Score(0.8, name="tone") if judged else m.Score.skipped(m.Cause.TIMEOUT, "slow", name="tone"),
    ]
    quality = roll_up("quality", parts, [m.Share(0.6), m.Share(0.4)], threshold=0.75)
    agents = {"planner": {"local:tool_success": fine}, "booker": {"local:tool_success": tools}}
    outcomes = {
        "local": m.Outcome({"local:tool_success": tools}, agents if workflow else None),
        "judged": m.Outcome({"judged:quality": quality}),
    }
    return conclude(item, outcomes)


@pytest.fixture(scope="session")
def report():
    """Two items pass, two fail, and one is inconclusive."""
    items = [
        trip("oslo-1", case="oslo"),
        trip("rome-1", case="rome", judged=False),
        trip("oslo-2", case="oslo", sold_out=True),
        trip("rome-2", case="rome"),
        trip("team", sold_out=True, workflow=True),
    ]
    sources = {
        "local": m.SourceResult(name="local", scored=5),
        "judged": m.SourceResult(
            name="judged", scored=4, skipped=1, last_error="no reply in 60 s", report_url="http://127.0.0.1/r"
        ),
    }
    info = m.RunInfo(id="run-1", subject="travel", started="2026-05-03T10:00:00+00:00", audit_hash="ab" * 32)
    gate = Gate(min_pass_rate=0.9, metrics={"tool_success": Gate(min_mean=0.5)})
    return Report(items, sources, info, gate=gate)


@pytest.fixture(scope="session")
def awkward():
    """Markup, a formula and control characters, in every place that holds users' text."""
    text = AWKWARD
    links = tuple(m.Evidence(text, text, url) for url in ("javascript:alert(1)", 'http://127.0.0.1/"><b>'))
    origin = m.Provenance(model=text, rubric_version=text, report_url="data:text/html,x")
    score = m.Score(0.0, f"{text} failed", name=text, evidence=links, provenance=origin, warnings=(text,))
    call = m.ToolCall(text, {text: text}, text, text, m.ToolOutcome.ERROR)
    messages = [m.Message(role, text, author=text, reasoning=text) for role in ("system", "user")]
    fields = {"messages": [*messages, m.Message("assistant", text, (call,))], "case": text, "tags": [text]}
    items = [
        result(text, {f"s:{text}": score}, context=text, expected_output=text, **fields),
        result("fine", {f"s:{text}": m.Score(1.0)}, **fields),
        result("crashed", {}, error=text),
    ]
    source = m.SourceResult(name="s", scored=2, skipped=1, last_error=text, report_url="javascript:alert(1)")
    return Report(items, {"s": source}, m.RunInfo(id=text, title=text, subject=text, started=text))


@pytest.fixture(scope="session")
def build():
    """A report of one metric, from its scores or values."""

    def build(*scores, info=None, gate=None, **fields):
        items = [
            result(f"i{n}", {"local:m": each if isinstance(each, m.Score) else m.Score(each)}, **fields)
            for n, each in enumerate(scores)
        ]
        return Report(items, {}, info or m.RunInfo(), gate=gate)

    return build


class OnDisk(Sequence):
    """Counts what is read, and allows no random access."""

    def __init__(self, items):
        self._items, self.passes, self.read = items, 0, 0

    def __len__(self):
        return len(self._items)

    def __getitem__(self, index):
        raise AssertionError("random access would read the file again")

    def __iter__(self):
        self.passes += 1
        for item in self._items:
            self.read += 1
            yield item


@pytest.fixture(scope="session")
def on_disk():
    return lambda report: Report(OnDisk(report.items), report.sources, tally=Tally(report.items))


@pytest.fixture
def saved(tmp_path):
    def saved(subject, suffix):
        subject.write(path := tmp_path / f"report{suffix}")
        return path

    return saved
