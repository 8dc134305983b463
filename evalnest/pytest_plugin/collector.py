"""The evaluations of a whole test run: its terminal summary and its report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

MAX_LISTED = 20
_COLOURS = {"fail": "red", "inconclusive": "yellow", "pass": "green"}


class Collector:
    """Gathers the evaluations of all tests, in whichever process they ran."""

    def __init__(self, targets: list[Path]) -> None:
        self._targets = targets
        self._tests: dict[str, list[dict[str, Any]]] = {}
        self._notes: list[str] = []
        self._broken: set[str] = set()
        """The tests that may have ended before an evaluation."""

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken.add(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test, records = report.nodeid, getattr(report, "evalnest", None)
        if report.when == "setup":  # a test that is run again counts once
            self._tests.pop(test, None)
            self._broken.discard(test)
        if records:
            self._tests.setdefault(test, []).extend(records)
        crashed = report.when not in ("setup", "call", "teardown")  # xdist's word for a lost worker
        explained = any(record["verdict"] != "pass" for record in records or ())
        if report.failed and (crashed or (records is not None and not explained)):
            self._broken.add(test)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._targets or session.config.option.collectonly:
            return
        from evalnest.actors.pipeline import new_run_info
        from evalnest.model import UsageError
        from evalnest.pytest_plugin.merging import merge

        ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        report = merge(
            {name: record["report"] for name, record in self._evaluations()},
            new_run_info(None, session.config.rootpath.name),
            complete=ended and not (self._broken or session.shouldfail or session.shouldstop),
        )
        for target in self._targets:
            try:
                report.write(target)
                self._notes.append(f"report: {target}")
            except UsageError as error:
                self._notes.append(f"error: {error}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._tests and not self._notes:
            return
        from evalnest.formatting import count, counts, line

        def outcomes(passed: int, failed: int, unknown: int) -> str:
            return counts(passed=passed, failed=failed, inconclusive=unknown) or "none"

        terminalreporter.section("evalnest")
        rows = sorted(self._evaluations(), key=lambda row: list(_COLOURS).index(row[1]["verdict"]))
        shown = rows if terminalreporter.verbosity > 0 else rows[:MAX_LISTED]
        for name, record in shown:
            terminalreporter.write(f"{record['verdict']:<13}", **{_COLOURS[record["verdict"]]: True})
            terminalreporter.line(f"{line(name)} (items: {outcomes(*record['items'])})")
        if len(shown) < len(rows):
            terminalreporter.line(f"and {len(rows) - len(shown):,} more; -v lists them")
        verdicts = [record["verdict"] for _, record in rows]
        totals = outcomes(*map(verdicts.count, ("pass", "fail", "inconclusive")))
        for note in [f"{count(len(rows), 'evaluation')}: {totals}", *self._notes]:
            terminalreporter.line(note)

    def _evaluations(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The evaluations sorted by test, so that their order does not depend on the workers' speed."""
        for test in sorted(self._tests):
            for record in (records := self._tests[test]):
                yield test if len(records) == 1 else f"{test}({record['number']})", record
