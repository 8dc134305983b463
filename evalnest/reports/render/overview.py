"""Build a run's view from its statistics, without reading any item."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from evalnest.analysis.gate import ENDINGS, Finding, GateResult
from evalnest.formatting import (
    as_text,
    count,
    counts,
    duration,
    early_stop,
    line,
    percent,
    spending,
    web_link,
)
from evalnest.model import RunInfo, SourceResult, SourceStatus, Verdict
from evalnest.model.score import WORST_FIRST
from evalnest.reports.render import groups, tables
from evalnest.reports.render.counts import CountedText, by_erasure, by_verdict
from evalnest.reports.render.trend import trend_table
from evalnest.reports.render.view import Bar, SourceView, TableCell, Tone, View
from evalnest.stats.metrics import source_of
from evalnest.stats.run import RunStats
from evalnest.stats.tally import Example

MAX_CHECKS = 30
MAX_PROBLEMS = 5
"""For each source."""
_STATUS: dict[SourceStatus, Tone] = {
    SourceStatus.OK: "pass",
    SourceStatus.DEGRADED: "unknown",
    SourceStatus.SKIPPED: "unknown",
}


def overview(run: RunStats, gate: GateResult) -> View:
    info, overall = run.info, run.overall
    names = dict.fromkeys([*run.sources, *map(source_of, run.metrics)])
    sources = [_source(run, name) for name in names]
    return View(
        title=line(info.title),
        subject=line(info.subject or ""),
        facts=list(_facts(run)),
        verdict=gate.verdict,
        headline=f"The evaluation {ENDINGS[gate.verdict]}",
        lead=CountedText(_lead(run), by_verdict({}) | {"(?<=itself )failed on #": {"crashed": "1"}}),
        outcomes=Bar(overall.passed, overall.failed, overall.unknown) if overall.total else None,
        checks=[check for check in checks(gate) if not _repeats_a_note(check, info)],
        notes=notes(run),
        groups=groups.failure_groups(run),
        group_count=len(run.failure_groups),
        problems=[f"{source.name}: {problem}" for source in sources for problem in source.problems],
        metrics=tables.metrics(run.metrics),
        sources=sources,
        tables=[
            table for table in (trend_table(run.shown_trend or ()), *tables.breakdowns(run)) if table.rows
        ],
        appendix=[table for table in tables.appendix(run) if table.rows],
        provenance=provenance(info),
    )


def checks(gate: GateResult) -> list[Finding]:
    """The gate's findings, failures first. No example is shown twice."""
    findings = sorted(gate.findings, key=lambda finding: WORST_FIRST.index(finding.verdict))
    shown, seen = [], set()
    for finding in findings[:MAX_CHECKS]:
        fresh = [example for example in finding.examples if example not in seen]
        seen.update(fresh)
        examples = tuple(Example(line(each.item), line(each.key or ""), line(each.reason)) for each in fresh)
        # An item can be picked by an agent's verdict or by a metric's, but not by both at once.
        scope = (
            None if finding.scope is None or finding.scope.keys() >= {"agent", "metric"} else finding.scope
        )
        text = CountedText(line(finding.text), None if scope is None else by_verdict(scope))
        shown.append(Finding(finding.verdict, text, examples))
    if rest := findings[MAX_CHECKS:]:
        shown.append(Finding(rest[0].verdict, f"{count(len(rest), 'more finding')} left out, none worse"))
    return shown


def notes(run: RunStats) -> list[str]:
    return [
        *_stop_note(run),
        *_lost_sources(run),
        *[CountedText(each, by_erasure({})) for each in run_notes(run.info)],
    ]


def run_notes(info: RunInfo) -> list[str]:
    """How the run differs from one that went straight from start to end."""
    notes = [*info.notes]
    if info.retried:
        notes.append(f"a resume tried {count(info.retried, 'case')} again")
    notes += [f"a resume was told to accept a change: {change}" for change in info.overrides]
    return [_sentence(note) for note in notes[:MAX_CHECKS]]


def provenance(info: RunInfo) -> list[tuple[str, str]]:
    facts = {
        "Run": info.id,
        "Started": _time(info.started),
        "Commit": info.commit,
        "Parameters": _parameters(info),
        "Audit hash": info.audit_hash,
    }
    return [(name, line(value, 1000)) for name, value in facts.items() if value]


def _parameters(info: RunInfo) -> str:
    return ", ".join(f"{name}={line(as_text(value), 100)}" for name, value in info.parameters.items())


def _sentence(text: str) -> str:
    return line(f"{text[:1].upper()}{text[1:]}".removesuffix(".") + ".", 500)


def _repeats_a_note(check: Finding, info: RunInfo) -> bool:
    return info.stopped_early is not None and check.text.endswith(early_stop(info.stopped_early))


def _stop_note(run: RunStats) -> Iterator[str]:
    if (stop := run.info.stopped_early) is not None:
        yield f"The run {early_stop(stop)}. The figures are of the cases that ran."


def _lost_sources(run: RunStats) -> Iterator[str]:
    """An optional source holds up no verdict, so nothing else at the top would mention its loss."""
    for name, source in run.sources.items():
        if source.skipped and not source.required:
            lost = f"lost measurements on {source.skipped:,} of {count(source.submitted, 'item')}"
            yield CountedText(
                f"The optional source {line(name, 100)} {lost}.", {"# of # items?": {"skipped": name}}
            )


def _time(stamp: str | None) -> str:
    try:
        return datetime.fromisoformat(stamp or "").strftime("%Y-%m-%d %H:%M %Z").strip()
    except ValueError:
        return stamp or ""


def _facts(run: RunStats) -> Iterator[str]:
    info = run.info
    if info.started:
        yield line(_time(info.started))
    yield CountedText(count(run.overall.total, "item"), {"# items?": {}})
    if run.overall.pass_k:
        flaky = f", {len(run.flaky):,} flaky" if run.flaky else ""
        cases = count(len(run.tally.table.items.cases), "case")
        yield CountedText(
            cases + flaky, {"# cases?": {"sort": "case"}, "# flaky": {"flaky": "1", "sort": "case"}}
        )
    if info.duration is not None:
        yield duration(info.duration)
    if info.stopped_early is not None:
        yield "stopped early"
    elif not info.complete:
        yield "not complete"
    if info.parameters:
        yield line(_parameters(info), 200)
    if info.commit:
        revision, dash, dirty = info.commit.partition("-")
        yield line(f"commit {revision[:7]}{dash}{dirty}")


def _lead(run: RunStats) -> str:
    overall = run.overall
    if not overall.total:
        return "There are no items."
    lead = f"{overall.passed:,} of {count(overall.total, 'item')} passed"
    if rest := counts(failed=overall.failed, inconclusive=overall.unknown):
        lead += f", {rest}"
    if overall.agent_errors:
        lead += f". The agent itself failed on {overall.agent_errors:,} (counted as 0 in the means)"
    rate = overall.pass_rate
    if (rate.low, rate.high) == (0, 1):
        return f"{lead}. The pass rate is unknown."
    if rate.value is None or rate.low < rate.high:
        return f"{lead}. The pass rate lies between {percent(rate.low)} and {percent(rate.high)}."
    chance = f" (95% interval {' to '.join(map(percent, rate.interval))})" if rate.interval else ""
    return f"{lead}. The pass rate is {percent(rate.value)}{chance}."


def _source(run: RunStats, name: str) -> SourceView:
    source = run.sources.get(name) or SourceResult(name=name)
    own = {key: figures for key, figures in run.metrics.items() if source_of(key) == name}
    amounts = counts(
        scored=source.scored, skipped=source.skipped, pending=source.pending, sampled_out=source.sampled_out
    )
    health = Bar(source.scored, 0, source.skipped + source.pending, source.sampled_out)
    notes = [amounts, "" if source.required else "optional", *spending(run.usage.get(name))]
    statuses = {
        f"# {each.replace('_', ' ')}": {each: name}
        for each in ("scored", "skipped", "pending", "sampled_out")
    }
    return SourceView(
        name=line(name),
        status=TableCell(source.status.value, tone=_STATUS[source.status], chart=health),
        counts=CountedText(" · ".join(filter(None, notes)), statuses),
        skipped={"skipped": name} if source.skipped else None,
        problems=_problems(run, source, list(own)),
        run_id=line(source.run_id or ""),
        url=web_link(source.report_url),
        metrics=tables.metrics(own, short=True),
    )


def _problems(run: RunStats, source: SourceResult, keys: Sequence[str]) -> list[str]:
    """Why the source has unknown scores. Metrics that share a reason share a line."""
    reasons: dict[str, list[str]] = {}
    for key in keys:
        for example in run.tally.examples.get((key, Verdict.INCONCLUSIVE), ())[:1]:
            reasons.setdefault(example.reason, []).append(key.partition(":")[2])
    problems = []
    if source.skipped:
        skips = [reason for reason in reasons if "skipped (" in reason]
        why = source.last_error or next(iter(skips), "no reason was recorded")
        problems.append(
            f"{source.skipped:,} of {count(source.submitted, 'item')} lost a measurement: {line(why)}"
        )
        reasons = {reason: names for reason, names in reasons.items() if reason not in skips}
    problems += [f"{line(', '.join(names), 120)}: {line(reason)}" for reason, names in reasons.items()]
    if (more := len(problems) - MAX_PROBLEMS) > 0:
        problems[MAX_PROBLEMS:] = [f"{count(more, 'more reason')} left out"]
    return problems
