"""Build a comparison's view."""

from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from evalnest.analysis import resources
from evalnest.analysis.changed_cases import CaseAnswer, ChangedCase
from evalnest.analysis.comparison import RunDifferences
from evalnest.analysis.difference import Difference
from evalnest.analysis.gate import ENDINGS, GateResult
from evalnest.analysis.variants import BASELINE, NEW, ComparedRun, cost_measure
from evalnest.formatting import count, line, number, percent
from evalnest.model import Verdict
from evalnest.reports.comparison import Comparison
from evalnest.reports.render.counts import CountedText, by_erasure
from evalnest.reports.render.overview import checks, overview, provenance, run_notes
from evalnest.reports.render.tables import ABSENT, MAX_ROWS, NAME, UNKNOWN, mean_cell, rate_cell, truncated
from evalnest.reports.render.view import (
    TONES,
    AnswerView,
    ChangeList,
    ChangeView,
    Gauge,
    ItemQuery,
    Table,
    TableCell,
    Tone,
    View,
)
from evalnest.stats.intervals import Estimate
from evalnest.stats.run import RunStats

MAX_CASES = 100
"""For each list of a comparison of two runs. More runs share it."""
_CASE_LISTS = {
    "# shared cases?": {"show": "all"},
    "# got worse": {"show": "fell"},
    "# got better": {"show": "rose"},
}


def view_of(subject: RunStats | Comparison, gate: GateResult) -> View:
    return overview(subject, gate) if isinstance(subject, RunStats) else changes(subject, gate)


def changes(comparison: Comparison, gate: GateResult, *, cases: bool = True) -> View:
    """Listing the changed `cases` reads the runs again."""
    runs = list(comparison.runs.values())
    baseline, *others = (line(run.name, NAME) for run in runs)
    limits = [finding for pair in comparison.differences.values() for finding in pair.limits]
    return View(
        title="Comparison",
        subject="" if (baseline, *others) == (BASELINE, NEW) else f"{', '.join(others)} against {baseline}",
        facts=[f"margin {comparison.margin:g}", f"false alarms at most {percent(comparison.alpha)}"],
        verdict=gate.verdict,
        headline=f"The comparison {ENDINGS[gate.verdict]}",
        lead=CountedText(_lead(comparison, gate.verdict), _CASE_LISTS),
        # The table shows the tests that passed.
        checks=[
            evolve(check, text=_counted_gap(check.text, comparison))
            for check in checks(gate)
            if check.verdict is not Verdict.PASS or any(check.text.endswith(each.text) for each in limits)
        ],
        notes=[
            *_conclusions(comparison),
            *[
                CountedText(f"{line(run.name, NAME)}: {note}", by_erasure({"run": run.name}))
                for run in runs
                for note in run_notes(run.stats.info)
            ],
        ],
        problems=[line(warning, 500) for warning in comparison.warnings],
        metrics=_table(comparison),
        changes=list(_change_lists(comparison)) if cases else (),
        provenance=[
            (f"{line(run.name, NAME)}: {name.lower()}", value)
            for run in runs
            for name, value in provenance(run.stats.info)
        ],
    )


def _lead(comparison: Comparison, verdict: Verdict) -> str:
    pairs = list(comparison.differences.values())
    if len(pairs) == 1:
        worse, better = map(len, pairs[0].moves)
        lead = f"Of {count(pairs[0].cases, 'shared case')}, {worse:,} got worse and {better:,} got better."
    else:
        held = sum(pair.verdict is Verdict.PASS for pair in pairs)
        lead = f"{held} of {len(pairs)} runs passed against the baseline."
    beyond = " beyond the margin" if comparison.margin else ""
    return f"{lead} No regression{beyond} stands out from chance." if verdict is Verdict.PASS else lead


def _counted_gap(text: str, comparison: Comparison) -> str:
    counts: dict[str, ItemQuery] = {}
    for name in comparison.runs:
        if text.endswith(f" records of {name} are unreadable or erased"):
            counts["# of the records"] = {"run": name, "unreadable": "1"}
    for name in comparison.differences:
        if len(comparison.differences) == 1 or text.startswith(f"{name}: "):
            counts["# shared cases?"] = {"show": "all", "with": name}
    return CountedText(text, counts) if counts else text


def _conclusions(comparison: Comparison) -> Iterator[str]:
    """Which runs no other beats, and which the data cannot tell apart."""
    runs, names = comparison.runs, list(comparison.runs)
    price = cost_measure({name: run.use for name, run in runs.items()})
    if price or len(runs) > 2:
        on = "quality alone, as not every run reports its cost" if price is None else f"quality and {price}"
        yield line(f"Unbeaten on {on}: {', '.join(comparison.best) or 'none'}.")
    ties = [
        f"{name} from {' or '.join(later)}"
        for place, name in enumerate(names)
        if (later := [other for other in runs[name].tied_with if names.index(other) > place])
    ]
    if len(runs) > 2 and all(len(run.tied_with) == len(runs) - 1 for run in runs.values()):
        yield "On quality, the data cannot tell any two of the runs apart."
    elif ties:
        yield line(f"On quality, the data cannot tell {'; '.join(ties)}.", 1000)


def _table(comparison: Comparison) -> Table:
    runs, pairs = list(comparison.runs.values()), list(comparison.differences.values())
    moved = [row for pair in pairs for row in (pair.overall, *pair.metrics.values())]
    reach = 1.1 * max(
        [0.05, comparison.margin, *[abs(end) for row in moved for end in row.change.interval or ()]]
    )

    def change_row(rows: Sequence[Difference | None]) -> list[TableCell]:
        cells = [ABSENT if row is None else _change(row, reach) for row in rows]
        return [TableCell("change", tone="idle"), TableCell(), *cells]

    rows = [
        [
            TableCell("verdict"),
            TableCell("baseline", tone="idle"),
            *map(_verdict, comparison.differences, pairs),
        ],
        [TableCell("pass rate"), *[_pass_rate(run) for run in runs]],
        change_row([pair.overall for pair in pairs]),
    ]
    for key in dict.fromkeys(key for run in runs for key in run.stats.metrics):
        rows.append([TableCell(line(key, NAME)), *[_mean(run, key) for run in runs]])
        rows.append(change_row([pair.metrics.get(key) for pair in pairs]))
    rows += [
        _use_row(name, runs) for name in resources.FIGURES if any(run.use[name].measured for run in runs)
    ]
    levels = sorted({percent(pair.confidence) for pair in pairs})
    note = (
        "Each figure has its 95% interval. Changes are from the baseline, paired by case. "
        f"Their intervals are at {' or '.join(levels)}, which allows for the number of tests."
    )
    head = ["Measure", *[line(run.name, 40) for run in runs]]
    return truncated(Table("Runs", head, rows, note, stacked=True), MAX_ROWS)


def _verdict(name: str, pair: RunDifferences) -> TableCell:
    note = CountedText(f"on {count(pair.cases, 'case')}", {"# cases?": {"show": "all", "with": name}})
    return TableCell(pair.verdict.value, note, TONES[pair.verdict])


def _pass_rate(run: ComparedRun) -> TableCell:
    stats = run.stats.overall
    cell = rate_cell(stats.pass_rate, percent)
    note = _measured(stats.pass_rate.as_range(), percent, stats.passed + stats.failed, stats.total)
    return evolve(cell, note=CountedText(note, _with_a_value(run, "verdict")))


def _mean(run: ComparedRun, key: str) -> TableCell:
    if (stats := run.stats.metrics.get(key)) is None:
        return ABSENT
    applying = stats.total - stats.not_applicable
    note = _measured(stats.mean, number, stats.measured, applying)
    return evolve(mean_cell(stats), note=CountedText(note, _with_a_value(run, key)))


def _with_a_value(run: ComparedRun, measure: str) -> dict[str, ItemQuery]:
    return {"# of # measured": {"run": run.name, "measured": measure}}


def _measured(estimate: Estimate, show: Callable[[float], str], measured: int, total: int) -> str:
    interval = "–".join(map(show, estimate.interval or ()))
    part = f"{measured:,} of {total:,} measured" if measured < total else ""
    return ", ".join(filter(None, [interval, part]))


def _change(row: Difference, reach: float) -> TableCell:
    """Its gauge runs from -`reach` to +`reach`."""

    def place(change: float) -> float:
        return min(1.0, max(0.0, 0.5 + change / reach / 2))

    change = row.change
    tone: Tone = "idle" if not row.gated else "" if row.verdict is Verdict.PASS else TONES[row.verdict]
    if row.gated and change.interval and change.interval[0] > 0:
        tone = "pass"
    lost = change.low < change.high
    notes = [
        " to ".join(f"{end:+.3f}" for end in change.interval or ()),
        f"{change.low:+.3f} to {change.high:+.3f} with unknowns" if lost else "",
        "" if row.gated else "not tested",
    ]
    gauge = Gauge(
        value=None if change.value is None else place(change.value),
        interval=change.interval and (place(change.interval[0]), place(change.interval[1])),
        bounds=(place(change.low), place(change.high)) if lost else None,
        mark=0.5,
        tone=tone,
    )
    cell = UNKNOWN if change.value is None else TableCell(f"{change.value:+.3f}", tone=tone)
    return evolve(cell, note=", ".join(filter(None, notes)), chart=gauge)


def _use_row(name: str, runs: Sequence[ComparedRun]) -> list[TableCell]:
    cells = [TableCell(resources.LABELS[name])]
    for run in runs:
        use, total = run.use[name], run.stats.overall.total
        rise = None if run.differences is None else run.differences.resources[name].rise
        notes = [
            "" if rise is None else resources.shown_rise(rise),
            f"{use.measured:,} of {total:,} measured" if use.measured < total else "",
        ]
        note = CountedText(", ".join(filter(None, notes)), _with_a_value(run, resources.FIGURES[name]))
        cells.append(UNKNOWN if use.value is None else TableCell(resources.shown(name, use.value), note))
    return cells


def _change_lists(comparison: Comparison) -> Iterator[ChangeList]:
    baseline, pairs = next(iter(comparison.runs)), comparison.differences
    kinds: list[tuple[str, Tone]] = [("worse", "fail"), ("better", "pass")]
    for name, pair in pairs.items():
        examples = pair.examples(max(10, MAX_CASES // len(pairs)))
        for (word, tone), cases, moves in zip(kinds, examples, pair.moves, strict=True):
            if cases:
                title = f"Cases that got {word}" + (f" in {line(name, NAME)}" if len(pairs) > 1 else "")
                yield ChangeList(title, tone, [_case(case, baseline, name) for case in cases], len(moves))


def _case(case: ChangedCase, baseline: str, name: str) -> ChangeView:
    def answer(run: str, given: CaseAnswer) -> AnswerView:
        value = percent(given.value) if case.metric is None else number(given.value)
        text = "(no answer)" if given.response is None else given.response or "(empty)"
        return AnswerView(line(run, 40), line(given.item, NAME), value, text, given.reason)

    metric = line(case.metric or "pass rate", NAME)
    return ChangeView(
        line(case.case, NAME), case.query or "", metric, answer(baseline, case.base), answer(name, case.new)
    )
