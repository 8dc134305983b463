"""The commands that only show: `read` and `metrics`."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from evalnest.cli import options
from evalnest.cli.options import InputOptions
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen

if TYPE_CHECKING:
    from evalnest.model import Item

_HEADINGS = {
    "code": "Code metrics",
    "judged": "Judged metrics",
    "preset": "Presets",
    "benchmark": "Benchmarks",
}


@click.command()
@options.reading_options
@options.split_option
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each item.")
def read(reading: InputOptions, split: Any, as_json: bool) -> int:
    """Show what is understood of recorded runs.

    It takes the same files as `score`, and scores nothing. It exits with 3 if a record cannot be read.
    """
    from evalnest.cli.recordings import Recordings, reporting_unreadable
    from evalnest.formatting import count
    from evalnest.model.splitting import splitter

    screen, views = Screen(), splitter(split)
    seen: Counter[str] = Counter()
    for item in (view for whole in reporting_unreadable(Recordings(reading)) for view in views(whole)):
        calls = item.tool_calls or ()
        seen["item"] += 1
        seen["message"] += len(item.messages or ())
        seen["tool call"] += len(calls)
        seen["tool error"] += sum(call.outcome == "error" for call in calls)
        seen["unreadable record"] += item.unreadable is not None
        if as_json:
            screen.json(_as_data(item))
        else:
            screen.write("\n".join(_as_lines(item)) + "\n\n")
        if screen.closed:
            break
    if not as_json:
        screen.write((", ".join(count(n, noun) for noun, n in seen.items() if n) or "0 items") + "\n")
    return EXIT_CODES["inconclusive" if seen["unreadable record"] else "pass"]


def _as_data(item: "Item") -> dict[str, Any]:
    calls = [
        {"name": call.name, "arguments": call.arguments, "outcome": call.outcome}
        for call in item.tool_calls or ()
    ]
    extras = {
        "case": item.case,
        "messages": item.messages and len(item.messages),
        "context": item.context,
        "expected_output": item.expected_output,
        "references": item.references or None,
        "expected_calls": item.expected_calls
        and [{"name": call.name, "arguments": call.arguments} for call in item.expected_calls],
        "tools": item.tools and [tool.name for tool in item.tools],
        "tags": item.tags or None,
        "error": item.error,
        "unreadable": item.unreadable,
    }
    return {
        "id": item.id,
        "query": item.query,
        "response": item.response,
        "tool_calls": calls,
        "calls_recorded": item.tool_calls is not None,
        **{name: value for name, value in extras.items() if value is not None},
    }


def _as_lines(item: "Item") -> Iterator[str]:
    from evalnest.formatting import as_text, line

    def shown(value: Any) -> str:
        return "(not recorded)" if value is None else line(as_text(value), 200) or "(empty)"

    data = _as_data(item)
    yield shown(data.pop("id"))
    if item.unreadable is not None:
        data = {"unreadable": item.unreadable}
    elif not data.pop("calls_recorded"):
        data["tool_calls"] = None
    for name, value in data.items():
        if name in ("tool_calls", "expected_calls") and value is not None:
            yield f"  {name}: {len(value)}"
            for call in value:
                arguments = "" if call["arguments"] is None else f" {shown(call['arguments'])}"
                outcome = f" -> {call['outcome']}" if "outcome" in call else ""
                yield f"    {shown(call['name'])}{arguments}{outcome}"
        else:
            yield f"  {name}: {shown(value)}"
    if item.metadata:
        yield f"  other fields: {shown(', '.join(map(str, item.metadata)))}"


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def metrics(as_json: bool) -> int:
    """List the metrics, presets and benchmarks, with what each needs."""
    from rich.table import Table

    from evalnest.metrics.catalogue import entries

    screen = Screen()
    if as_json:
        names = ("name", "kind", "argument", "needs", "judged", "summary")
        screen.json([{name: getattr(entry, name) for name in names} for entry in entries()], indent=2)
        return 0
    with screen.console() as console:
        for kind, alike in groupby(entries(), lambda entry: entry.kind):
            table = Table(box=None, pad_edge=False)
            for heading in (_HEADINGS[kind], "Needs", "What it checks"):
                table.add_column(heading, overflow="fold")
            rows = [(entry, _usage(entry.name, entry.argument or "")) for entry in alike]
            table.columns[0].min_width = min(max(len(entry.name) for entry, _ in rows), console.width // 2)
            for entry, usage in rows:
                table.add_row(usage, ", ".join(["judge"] * entry.judged + [*entry.needs]), entry.summary)
            console.print(table)
            console.print()
        console.print("Name them with -m, as in `evalnest score FILE -m contains:booked -m tool_success`.")
    return 0


def _usage(name: str, argument: str) -> str:
    return f"{name}[:{argument[1:]}" if argument.startswith("[") else f"{name}:{argument}".removesuffix(":")
