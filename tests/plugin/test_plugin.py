import json
from textwrap import dedent

import pytest

from evalnest import load_report

pytest_plugins = ["pytester"]

HEAD = """
import pytest
from evalnest import Case, Gate, Item, Score, metrics

GOOD, BAD = Item(query="q", response="booked"), Item(query="q", response="no")
BOOKED = [metrics.contains("booked")]
"""


@pytest.fixture
def run_tests(pytester, monkeypatch):
    """Runs a test file in a fresh pytest, with evalnest's plugin and only the others that are named."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *options, head=HEAD):
        pytester.makepyfile(test_agent=head + dedent(source))
        return pytester.runpytest_subprocess("-p", "evalnest", *options, timeout=120)

    return run


def test_fixture_works_in_sync_asyncio_and_trio_tests(run_tests):
    result = run_tests(
        """
        import asyncio, trio

        def test_sync(evals):
            assert evals.evaluate_sync([GOOD], BOOKED).overall.passed == 1

        @pytest.mark.asyncio
        async def test_asyncio(evals):
            loop = asyncio.get_running_loop()
            async def agent(query):
                return "booked" if asyncio.get_running_loop() is loop else "another loop"
            await evals.evaluate([Case("q")], BOOKED, agent=agent)

        @pytest.mark.trio
        async def test_trio(evals):
            async def agent(query):
                await trio.sleep(0)
                return "no"
            await evals.evaluate([Case("q")], BOOKED, agent=agent)
        """,
        *("-p", "asyncio", "-p", "trio"),
    )
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*AssertionError: The evaluation failed",
            "*case-1: local:contains:*",
            "*= evalnest =*",
            "fail *test_agent.py::test_trio (items: 1 failed)",
            "pass *test_agent.py::test_asyncio (items: 1 passed)",
            "3 evaluations: 2 passed, 1 failed",
        ]
    )


def test_inconclusive_or_unawaited_evaluation_never_passes(run_tests, pytester):
    result = run_tests(
        """
        UNKNOWN = [metrics.tool_success()]

        def test_plain(evals):
            evals.evaluate_sync([GOOD], UNKNOWN)

        def test_empty(evals):
            evals.evaluate_sync([], BOOKED)

        def test_caught(evals):
            with pytest.raises(AssertionError):
                evals.evaluate_sync([GOOD], UNKNOWN)

        @pytest.mark.xfail
        def test_outage_is_not_the_expected_failure(evals):
            evals.evaluate_sync([GOOD], UNKNOWN)

        @pytest.mark.xfail
        def test_expected_failure(evals):
            evals.evaluate_sync([BAD], BOOKED)

        def test_unawaited(evals):
            evals.evaluate([GOOD], BOOKED)
        """,
        "--evalnest-report=report.html",
        "--evalnest-report=report.json",
    )
    result.assert_outcomes(failed=5, xfailed=1)
    result.stdout.fnmatch_lines(["*was never awaited; await it*", "5 evaluations: 1 failed, 4 inconclusive"])
    assert "test_caught" in (pytester.path / "report.html").read_text()
    figures = json.loads((pytester.path / "report.json").read_text())["summary"]["metrics"]
    assert [figures[key]["unknown"] for key in ("local:tool_success", "local:contains")] == [3, 0]


def test_one_report_covers_every_xdist_worker_and_keeps_each_gate(run_tests, pytester):
    result = run_tests(
        """
        @pytest.mark.parametrize("n", range(4))
        def test_lenient(evals, n):
            odd = Item(query="\\ud800 \\x1b[2J", response="no", metadata={"x": float("nan"), "y": object()})
            evals.evaluate_sync([GOOD, odd], BOOKED, gate=Gate(min_pass_rate=0.5))

        def test_twice(evals):
            for _ in range(2):
                evals.evaluate_sync([Case("q")], BOOKED, agent=lambda query: "booked", repetitions=2)
        """,
        *("-p", "xdist", "-n", "2", "--evalnest-report", "out/all.json"),
    )
    result.assert_outcomes(passed=5)
    result.stdout.fnmatch_lines(["6 evaluations: 6 passed", "report: *all.json"])
    summary = json.loads((pytester.path / "out/all.json").read_text())["summary"]
    assert [summary[key] for key in ("verdict", "items", "failed", "cases")] == ["pass", 12, 4, 2]
    assert summary["sources"]["local"]["scored"] == 12
    load_report(pytester.path / "out/all.json").write(pytester.path / "again.json")
    assert load_report(pytester.path / "again.json").summary() == summary
    released = json.loads((pytester.path / "again.json").read_text()) | {"version": 1}
    del released["findings"]
    (pytester.path / "released.json").write_text(json.dumps(released))
    assert load_report(pytester.path / "released.json").verdict == "pass"
    ids = {item.id for item in load_report(pytester.path / "out/all.json").items}
    assert len(ids) == 12 and "test_agent.py::test_lenient[3]/item-2" in ids


def test_report_does_not_pass_a_missed_mean_or_a_test_that_broke(run_tests, pytester):
    pytester.makeini("[pytest]\nevalnest_report = all.json")
    run_tests(
        """
        def test_mean(evals):
            evals.evaluate_sync([GOOD], [lambda item: 0.8], gate=Gate(min_mean=0.9))

        def test_broken(evals):
            raise ConnectionError
        """
    ).assert_outcomes(failed=2)
    summary = json.loads((pytester.path / "all.json").read_text())["summary"]
    assert [finding["verdict"] for finding in summary["gate"]] == ["fail", "inconclusive"]
    loaded = load_report(pytester.path / "all.json")
    assert loaded.verdict == "fail" and not loaded.info.complete


def test_unknown_report_format_is_refused_before_any_test(run_tests):
    result = run_tests("def test_nothing(): 1 / 0", "--evalnest-report=report.docx", head="")
    assert result.ret == 4
    result.stderr.fnmatch_lines(["*--evalnest-report: cannot tell the format of *report.docx*"])


def test_unused_plugin_imports_and_prints_nothing(run_tests):
    result = run_tests(
        """
        import sys

        def test_first(): pass

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("evalnest.")}
            assert ours and all(name.startswith("evalnest.pytest_plugin") for name in ours)
            assert not {"trio", "click", "rich", "openai"} & set(sys.modules)
        """,
        head="",
    )
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*= evalnest =*")


def test_the_report_of_a_test_run_holds_a_workflows_agents(run_tests, pytester):
    result = run_tests(
        """
        from evalnest.model import Message, Step, Workflow

        def test_team(evals):
            steps = [Step(name, messages=[Message("assistant", "booked")]) for name in ("planner", "booker")]
            evals.evaluate_sync([Item(query="q", response="booked", workflow=Workflow(steps))], BOOKED)
        """,
        "--evalnest-report=all.json",
    )
    assert result.ret == 0
    agents = load_report(pytester.path / "all.json").agents
    assert {name: part.verdict for name, part in agents.items()} == {"planner": "pass", "booker": "pass"}


def test_checking_a_comparison_fails_only_its_own_test(run_tests):
    result = run_tests(
        """
        import evalnest

        def test_compared(evals):
            report = evalnest.evaluate_sync([GOOD], BOOKED)
            evals.check(evalnest.compare(report, report))

        def test_next(evals):
            evals.evaluate_sync([GOOD], BOOKED)
        """
    )
    result.assert_outcomes(passed=1, failed=1)
