"""JUnit XML: a test case for each item. A failed item is a failure, and an inconclusive one is an error."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

from evalnest.analysis.gate import GateResult
from evalnest.formatting import LINE, counts, line, passage
from evalnest.model import ItemResult, Verdict
from evalnest.model.score import WORST_FIRST
from evalnest.reports.render import trees
from evalnest.reports.render.overview import notes, provenance
from evalnest.stats.run import RunStats

MAX_BYTES = 29_000_000
"""For the items. GitLab reads no file of 30 MB."""
_ELEMENTS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
_NAME, _DETAILS = 2000, 50_000
"""Characters. Parsers built on libxml2 refuse a whole file for one very long text."""
_REASONS_SHARE = 0.6
"""Of `MAX_BYTES`, what the items that did not pass may spend on their reasons."""


def render(run: RunStats, gate: GateResult) -> Iterator[str | bytes]:
    info, overall = run.info, run.overall
    name = _attribute(info.subject or info.title)
    allowance = int(MAX_BYTES * _REASONS_SHARE) // (overall.failed + overall.unknown or 1)
    names = _UniqueNames()
    sizes: list[int] = []
    verdicts: list[Verdict] = []
    # The counts come first in the file, and must be those of the cases that follow.
    with tempfile.TemporaryFile() as cases:
        for result in run.items:
            sizes.append(cases.write(_item(result, names.attribute(result.id), name, allowance)))
            verdicts.append(result.verdict)
        kept = _fitting(sizes, verdicts)
        written = Counter(verdict for verdict, fits in zip(verdicts, kept, strict=True) if fits)
        facts = [("Verdict", gate.verdict.value), *provenance(info), *[("Note", note) for note in notes(run)]]
        if dropped := Counter(verdicts) - written:
            facts.append(("Left out", counts(**{verdict.value: n for verdict, n in dropped.items()})))
        closing = ""
        if gate.verdict is not Verdict.PASS and not written[gate.verdict]:
            # An empty or unfinished run, or a missed mean, would otherwise look green.
            written[gate.verdict] += 1
            why = next(finding.text for finding in gate.findings if finding.verdict is gate.verdict)
            attributes = f"name={names.attribute('gate')} classname={name}"
            closing = _case(attributes, gate.verdict, line(why), passage(gate.explain(), _DETAILS))
        totals = (
            f'name={name} tests="{written.total()}" failures="{written[Verdict.FAIL]}" '
            f'errors="{written[Verdict.INCONCLUSIVE]}"' + _time(info.duration)
        )
        yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n'
        yield f'<testsuite {totals} skipped="0">\n<properties>\n'
        for key, value in facts:
            yield f'<property name="{key.lower().replace(" ", "_")}" value={_attribute(value)}/>\n'
        yield "</properties>\n"
        cases.seek(0)
        for size, fits in zip(sizes, kept, strict=True):
            case = cases.read(size)
            if fits:
                yield case
        yield f"{closing}</testsuite>\n</testsuites>\n"


class _UniqueNames:
    """GitLab keeps only the first of two cases with one name, so a repeated id gets a number."""

    def __init__(self) -> None:
        self._uses: dict[int, int] = {}

    def attribute(self, id: str) -> str:
        name = first = passage(id, _NAME)
        while hash(name) in self._uses:
            self._uses[hash(first)] += 1
            name = f"{first} ({self._uses[hash(first)]})"
        self._uses[hash(name)] = 1
        return quoteattr(name)


def _fitting(sizes: list[int], verdicts: list[Verdict]) -> list[bool]:
    """Which cases fit in the file. Failures get their room first, and passes last."""
    kept, room = [False] * len(sizes), MAX_BYTES
    for wanted in WORST_FIRST:
        for index, verdict in enumerate(verdicts):
            if verdict is wanted and sizes[index] <= room:
                kept[index] = True
                room -= sizes[index]
    return kept


def _attribute(text: str) -> str:
    return quoteattr(passage(text, _NAME))


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f' time="{seconds:.3f}"'


def _item(result: ItemResult, name: str, classname: str, allowance: int) -> bytes:
    latency = result.item.telemetry.latency if result.item.telemetry else None
    attributes = f"name={name} classname={classname}{_time(latency)}"
    if result.verdict is Verdict.PASS:
        return f"<testcase {attributes}/>\n".encode()
    reasons = [f"{where}: {why}" if where else why for where, why in trees.explanations(result)]
    details, limit = "\n".join(reasons), _DETAILS
    while True:
        message = line(reasons[0], max(min(limit, LINE), 40))
        case = _case(
            attributes, result.verdict, message, passage(details, limit) if limit > 40 else ""
        ).encode()
        if len(case) - len(attributes) <= allowance or limit <= 40:
            return case
        limit = min(limit, len(details), allowance) // 2


def _case(attributes: str, verdict: Verdict, message: str, details: str) -> str:
    element = _ELEMENTS[verdict]
    return (
        f'<testcase {attributes}><{element} type="{verdict}" message={quoteattr(message)}>'
        f"{escape(details)}</{element}></testcase>\n"
    )
