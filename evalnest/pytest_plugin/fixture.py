"""What the `evals` fixture gives a test."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalnest.actors.settings import Inputs
    from evalnest.actors.source import Sources
    from evalnest.reports import Report


class Evals:
    """Evaluations that decide a test and count in the run's report. Each raises unless it passes."""

    def __init__(self) -> None:
        self.reports: list[Report] = []
        self.unawaited = 0

    def evaluate(self, inputs: Inputs, sources: Sources = (), **options: Any) -> Awaitable[Report]:
        """`evalnest.evaluate`, on asyncio or trio. A call that is never awaited fails the test."""
        from evalnest.api import evaluate

        async def checked() -> Report:
            __tracebackhide__ = True
            self.unawaited -= 1
            return self.check(await evaluate(inputs, sources, **options))

        self.unawaited += 1
        return checked()

    def evaluate_sync(self, inputs: Inputs, sources: Sources = (), **options: Any) -> Report:
        """`evalnest.evaluate_sync`, for a plain test."""
        __tracebackhide__ = True
        from evalnest.api import evaluate_sync

        return self.check(evaluate_sync(inputs, sources, **options))

    def check(self, report: Report) -> Report:
        """Count a report that was made elsewhere, as by `open_run` or `load_report`."""
        __tracebackhide__ = True
        import evalnest

        if not isinstance(report, evalnest.Report):
            kind = type(report).__name__
            raise evalnest.UsageError(f"evals.check takes a Report; on a {kind}, call assert_passed()")
        verdict = report.verdict  # a gate that names no metric raises here, and is not counted
        self.reports.append(report)
        if verdict != "pass":
            report.assert_passed()
        return report
