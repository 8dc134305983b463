"""Build a comparison's view."""

from collections.abc import Sequence

from attrs import evolve

from evalnest.analysis.comparison import RunDifferences
from evalnest.analysis.difference import CaseChange, Difference
from evalnest.analysis.gate import ENDINGS, GateResult
from evalnest.formatting import count, line, number, percent
from evalnest.model import Verdict
from evalnest.reports.render.overview import checks, overview, provenance
from evalnest.reports.render.tables import MAX_ROWS, NAME, truncated
from evalnest.reports.render.view import TONES, Gauge, Table, TableCell, Tone, View
from evalnest.stats.run import RunStats

MAX_CASES = 100


def view_of(subject: RunStats | RunDifferences, gate: GateResult) -> View:
    return overview(subject, gate) if isinstance(subject, RunStats) else changes(subject, gate)


def changes(comparison: RunDifferences, gate: GateResult) -> View:
    base, new = comparison.base.info, comparison.new.info
    names = [line(info.subject or info.id, NAME) for info in (new, base)]
    broke, fixed = comparison.broke, comparison.fixed
    cases = [_cases("Cases that got worse", broke, "fail"), _cases("Cases that got better", fixed, "pass")]
    beyond = " beyond the margin" if comparison.margin else ""
    return View(
        title="Comparison",
        subject=" against ".join(names) if all(names) and len(set(names)) == 2 else "",
        facts=[f"margin {comparison.margin:g}", f"false alarms at most {percent(comparison.alpha)}"],
        verdict=gate.verdict,
        headline=f"The comparison {ENDINGS[gate.verdict]}",
        lead=f"Of {count(comparison.cases, 'shared case')}, {len(broke):,} got worse and {len(fixed):,} "
        "got better."
        + (f" No regression{beyond} stands out from chance." if gate.verdict is Verdict.PASS else ""),
        # The table shows the differences that passed.
        checks=[check for check in checks(gate) if check.verdict is not Verdict.PASS],
        problems=[line(warning, 500) for warning in comparison.warnings],
        metrics=_differences(comparison),
        tables=[table for table in cases if table.rows],
        provenance=[
            (f"{run} {name.lower()}", value)
            for run, info in (("Baseline", base), ("New", new))
            for name, value in provenance(info)
        ],
    )


def _differences(comparison: RunDifferences) -> Table:
    rows = [comparison.overall, *comparison.metrics.values()]
    ends = [abs(end) for row in rows for end in row.change.interval or ()]
    reach = 1.1 * max([0.05, comparison.margin, *ends])
    table = Table(
        "Differences",
        ["Measure", "Verdict", "Base", "New", "Change", "Interval", "", "Cases"],
        [_difference(row, reach) for row in rows],
        f"Changes are paired by case. Each interval is at {percent(comparison.confidence)}, which allows for "
        "the number of measures tested.",
        labels=2,
    )
    return truncated(table, MAX_ROWS)


def _difference(row: Difference, reach: float) -> list[TableCell]:
    def place(change: float) -> float:
        return min(1.0, max(0.0, 0.5 + change / reach / 2))

    change, unknown = row.change, TableCell("unknown", tone="unknown")
    tone: Tone = TONES[row.verdict] if row.gated else "idle"
    lost = change.low < change.high
    gauge = Gauge(
        value=None if change.value is None else place(change.value),
        interval=change.interval and (place(change.interval[0]), place(change.interval[1])),
        bounds=(place(change.low), place(change.high)) if lost else None,
        mark=0.5,
        tone=tone,
    )
    note = f"{change.low:+.3f} to {change.high:+.3f} with unknowns" if lost else ""
    return [
        TableCell(line(row.name, NAME)),
        TableCell(row.verdict.value if row.gated else "not tested", tone=tone),
        *[unknown if mean is None else TableCell(number(mean, digits=3)) for mean in (row.base, row.new)],
        evolve(unknown if change.value is None else TableCell(f"{change.value:+.3f}"), note=note),
        TableCell(" to ".join(f"{end:+.3f}" for end in change.interval or ()) or "–", tone="idle"),
        TableCell(chart=gauge),
        TableCell(f"{row.cases:,}"),
    ]


def _cases(title: str, cases: Sequence[CaseChange], tone: Tone) -> Table:
    rows = [
        [TableCell(line(case, NAME)), TableCell(percent(base)), TableCell(percent(new), tone=tone)]
        for case, base, new in cases[:MAX_CASES]
    ]
    note = "The share of each case's runs that passed."
    if len(cases) > MAX_CASES:
        note += f" These are the {MAX_CASES} largest of {len(cases):,} changes."
    return Table(title, ["Case", "Base", "New"], rows, note, brief=3)
