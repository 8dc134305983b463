"""Time every form of a large report: `python benchmarks/rendering.py [ITEMS]`.

Each item has eight messages, two checks and a composite, and every case runs four times. The tally is
built beforehand, as a run builds it. Exits with 1 if the HTML takes 10 s, reaches 10 MB or leaves items out
without saying so.
"""

import io
import random
import sys
import tempfile
from pathlib import Path

from rich.console import Console

from evalnest import model as m
from evalnest.model.results import conclude
from evalnest.model.rollup import roll_up
from evalnest.reports import Report, Tally
from evalnest.reports.render.terminal import print_report
from harness.tables import duration, header, row
from harness.timing import timed


def result(number: int, chance: random.Random) -> m.ItemResult:
    broken = chance.random() < 0.1
    messages = [m.Message("user", f"Book trip {number} for two, with a hotel near the station.")]
    for name in ("search_flights", "search_hotels", "book_trip"):
        failed = broken and name == "book_trip"
        answer = "Error: sold out" if failed else f'{{"options": [{number}, {number + 1}], "price": 189}}'
        outcome = m.ToolOutcome.ERROR if failed else m.ToolOutcome.OK
        call = m.ToolCall(name, {"trip": number, "people": 2}, name, answer, outcome)
        messages += [m.Message("assistant", calls=(call,)), m.Message("tool", answer, call_id=name)]
    messages.append(m.Message("assistant", "Your trip is booked. " * 10))
    item = m.Item(
        id=str(number),
        case=number // 4,
        messages=messages,
        tags=[f"group-{number % 12}"],
        telemetry=m.Telemetry(latency=chance.lognormvariate(0, 0.5), usage=m.Usage(900, 120, 0.002)),
    )
    parts = [m.Score(chance.uniform(0.6, 1), "Mostly on topic.", name=name) for name in ("relevance", "tone")]
    if chance.random() < 0.02:
        parts[1] = m.Score.skipped(m.Cause.TIMEOUT, "no reply in 60 s", name="tone")
    scores = {
        "local:tool_success": m.Score(2 / 3, "book_trip failed") if broken else m.Score(1.0),
        "local:non_empty": m.Score(1.0),
        "local:quality": roll_up("quality", parts, [m.Share(0.6), m.Share(0.4)], threshold=0.7),
    }
    return conclude(item, {"local": m.Outcome(scores)})


def main(size: int) -> int:
    chance = random.Random(0)
    items = [result(number, chance) for number in range(size)]
    tally, sources = Tally(items), {"local": m.SourceResult(name="local", scored=size)}
    met = True
    header(f"Form, {size:,} items", "CPU", "Size")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".html", ".md", ".pdf", ".xml", ".csv", ".json"):
            path = Path(folder, f"report{suffix}")
            _, cost = timed(Report(items, sources, tally=tally).write, path)
            megabytes = path.stat().st_size / 1e6
            row(f"`{suffix}`", duration(cost.cpu), f"{megabytes:.2f} MB")
            if suffix == ".html":
                said = size <= 500 or "left out" in path.read_text(encoding="utf-8")
                met = cost.cpu < 10 and megabytes < 10 and said
    _, cost = timed(print_report, Report(items, sources, tally=tally), Console(file=io.StringIO()))
    row("Terminal", duration(cost.cpu), "")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
