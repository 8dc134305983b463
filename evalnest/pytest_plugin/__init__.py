"""The pytest plugin: the `evals` fixture, a terminal summary, and one report for the whole test run.

pytest loads it in every test run, so the rest of evalnest is imported only where it is used.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from evalnest.pytest_plugin.collector import Collector
from evalnest.pytest_plugin.fixture import Evals

if TYPE_CHECKING:
    from evalnest.reports import Report

_EVALS = pytest.StashKey[Evals]()
_SENT = pytest.StashKey[int]()


@pytest.fixture
def evals(request: pytest.FixtureRequest) -> Evals:
    """Evaluate an agent, and fail the test unless the verdict is pass."""
    request.node.stash[_EVALS] = fresh = Evals()
    request.node.stash[_SENT] = 0
    return fresh


def pytest_addoption(parser: pytest.Parser) -> None:
    help = "write every evaluation of the test run to one report: .html, .pdf, .xml, .md, .json or .csv"
    parser.getgroup("evalnest").addoption("--evalnest-report", action="append", metavar="FILE", help=help)
    parser.addini("evalnest_report", help, type="paths")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # under xdist, only the controller hears of every test
        config.pluginmanager.register(Collector(_targets(config)), "evalnest-collector")


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, to overrule xfail
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    outcome = yield
    if (used := item.stash.get(_EVALS, None)) is None:
        return outcome
    sent, item.stash[_SENT] = item.stash[_SENT], len(used.reports)
    reports = used.reports[sent:]
    unknown = next((report for report in reports if report.verdict == "inconclusive"), None)
    if unknown is not None and not outcome.failed:
        _fail(outcome, unknown.check().explain())
    elif used.unawaited and outcome.when == "call" and outcome.passed:
        _fail(outcome, "evals.evaluate(...) was never awaited; await it, or call evals.evaluate_sync(...)")
    # xdist carries a test report's attributes to the controller, if they are plain data.
    whole = bool(item.config.getoption("evalnest_report") or item.config.getini("evalnest_report"))
    vars(outcome)["evalnest"] = [_record(each, at, whole) for at, each in enumerate(reports, sent + 1)]
    if outcome.when == "teardown":
        del item.stash[_EVALS]
    return outcome


def _fail(outcome: pytest.TestReport, why: str) -> None:
    outcome.outcome, outcome.longrepr = "failed", why
    vars(outcome).pop("wasxfail", None)


def _record(report: Report, number: int, whole: bool) -> dict[str, Any]:
    from evalnest.pytest_plugin.merging import pack

    overall = report.overall
    return {
        "number": number,
        "verdict": report.verdict.value,
        "items": [overall.passed, overall.failed, overall.unknown],
        "report": pack(report) if whole else None,
    }


def _targets(config: pytest.Config) -> list[Path]:
    given = config.getoption("evalnest_report") or config.getini("evalnest_report")
    targets = [config.invocation_params.dir / Path(name).expanduser() for name in given]
    for target in targets:
        from evalnest.model import UsageError
        from evalnest.reports.render import check_path

        try:
            check_path(target)
        except UsageError as error:
            raise pytest.UsageError(f"--evalnest-report: {error}") from error
    return targets
