"""The whole report as one JSON document, with an item on each line."""

import json
from collections.abc import Iterator

from evalnest.analysis.gate import GateResult
from evalnest.model.codec import to_data, to_json
from evalnest.reports.comparison import Comparison
from evalnest.reports.merged import MergedReport
from evalnest.reports.summary import summarize
from evalnest.stats.run import RunStats

VERSION = 2
"""Raise it for any change that would make an older reader misread a file."""
REPORT_FORMAT, _COMPARISON = "evalnest.report", "evalnest.comparison"


def render(subject: RunStats | Comparison, gate: GateResult) -> Iterator[str]:
    if isinstance(subject, Comparison):
        yield json.dumps({"format": _COMPARISON, "version": 1, "summary": subject.summary()}, indent=2)
        yield "\n"
        return
    findings = subject.findings if isinstance(subject, MergedReport) else None
    by_tag = gate.gate is not None and (gate.gate.tags or gate.gate.each_tag)
    head = {
        "format": REPORT_FORMAT,
        # A reader of version 1 would overlook these, and reach another verdict.
        "version": VERSION
        if findings or by_tag or subject.info.stopped_early or subject.info.baseline
        else 1,
        "info": to_data(subject.info),
        "gate": to_data(gate.gate),
        **({} if findings is None else {"findings": [to_data(finding) for finding in findings]}),
        "summary": summarize(subject, gate),
        "sources": [to_data(source) for source in subject.sources.values()],
    }
    yield (
        _standard(json.dumps(head, indent=2, default=float), indent=2).removesuffix("\n}") + ',\n  "items": ['
    )
    separator = "\n"
    for result in subject.items:
        yield separator + _standard(to_json(result))
        separator = ",\n"
    yield "\n  ]\n}\n"


def _standard(text: str, indent: int | None = None) -> str:
    """Users' metadata may hold NaN or an infinity, which JSON does not have. They become strings."""
    if "NaN" in text or "Infinity" in text:
        return json.dumps(
            json.loads(text, parse_constant=str), indent=indent, separators=(",", ": " if indent else ":")
        )
    return text
