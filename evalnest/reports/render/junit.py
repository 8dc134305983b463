"""JUnit XML: a test case for each item. A failed item is a failure, and an inconclusive one is an error."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

from evalnest.analysis.gate import GateResult
from evalnest.formatting import line, passage
from evalnest.model import ItemResult, Verdict
from evalnest.reports.render import trees
from evalnest.reports.render.overview import provenance
from evalnest.stats.run import RunStats

_ELEMENTS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
_NAME, _DETAILS = 2000, 50_000
"""Characters. Parsers built on libxml2 refuse a whole file for one very long text."""


def render(run: RunStats, gate: GateResult) -> Iterator[str | bytes]:
    info = run.info
    name = _attribute(info.subject or info.title)
    written: Counter[Verdict] = Counter()
    # The counts come first in the file, and must be those of the cases that follow.
    with tempfile.TemporaryFile() as cases:
        for result in run.items:
            written[result.verdict] += 1
            cases.write(_item(result, name).encode())
        if gate.verdict is not Verdict.PASS and not written[gate.verdict]:
            # An empty or unfinished run, or a missed mean, would otherwise look green.
            written[gate.verdict] += 1
            why = next(finding.text for finding in gate.findings if finding.verdict is gate.verdict)
            cases.write(_case(f'name="gate" classname={name}', gate.verdict, why, gate.explain()).encode())
        totals = (
            f'name={name} tests="{written.total()}" failures="{written[Verdict.FAIL]}" '
            f'errors="{written[Verdict.INCONCLUSIVE]}"' + _time(info.duration)
        )
        yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n'
        yield f'<testsuite {totals} skipped="0">\n<properties>\n'
        for key, value in [("Verdict", gate.verdict.value), *provenance(info)]:
            yield f'<property name="{key.lower().replace(" ", "_")}" value={_attribute(value)}/>\n'
        yield "</properties>\n"
        cases.seek(0)
        yield from iter(lambda: cases.read(1 << 16), b"")
        yield "</testsuite>\n</testsuites>\n"


def _attribute(text: str) -> str:
    return quoteattr(passage(text, _NAME))


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f' time="{seconds:.3f}"'


def _item(result: ItemResult, classname: str) -> str:
    latency = result.item.telemetry.latency if result.item.telemetry else None
    attributes = f"name={_attribute(result.id)} classname={classname}{_time(latency)}"
    reasons = [f"{where}: {why}" if where else why for where, why in trees.explanations(result)]
    return _case(attributes, result.verdict, reasons[0] if reasons else "", "\n".join(reasons))


def _case(attributes: str, verdict: Verdict, message: str, details: str) -> str:
    if verdict is Verdict.PASS:
        return f"<testcase {attributes}/>\n"
    element = _ELEMENTS[verdict]
    return (
        f'<testcase {attributes}><{element} type="{verdict}" message={quoteattr(line(message))}>'
        f"{escape(passage(details, _DETAILS))}</{element}></testcase>\n"
    )
