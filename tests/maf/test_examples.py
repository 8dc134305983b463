import runpy
import sys
import webbrowser
from pathlib import Path

import pytest

from evalnest.testing import Fault, LoopbackServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives what it printed, its reports by name and what it opened."""

    def run(name, *arguments):
        opened = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.delenv("FOUNDRY_PROJECT_ENDPOINT", raising=False)
        monkeypatch.setattr(webbrowser, "open", opened.append)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        pages = {path.stem: path.read_text(encoding="utf-8") for path in (tmp_path / "runs").iterdir()}
        return capsys.readouterr().out, pages, opened

    return run


def test_the_agent_example_writes_both_reports_and_says_what_is_scripted(run):
    printed, pages, opened = run("maf_agent", "--no-open")
    assert printed.count("1 of 1 passed") == 2
    assert "tool_selection" in pages["maf-agent-flat"]
    assert all(part in pages["maf-agent-composite"] for part in ("tool_input_accuracy", "book_flight"))
    assert all("not a real judge" in text for text in (printed, *pages.values()))
    assert not opened


@pytest.mark.parametrize("kind", ["flat", "composite"])
def test_the_agent_example_writes_one_report_on_request(run, kind):
    _, pages, opened = run("maf_agent", f"--{kind}-only")
    assert (list(pages), len(opened)) == ([f"maf-agent-{kind}"], 1)


def test_the_workflow_example_gives_per_agent_results(run):
    printed, pages, _ = run("maf_workflow", "--no-open")
    assert all(f"{name}: 1 of 1 passed" in printed for name in ("overall", "researcher", "writer"))
    assert "researcher" in pages["maf-workflow"]


@pytest.mark.parametrize("name", ["maf_agent", "maf_workflow"])
def test_an_example_prints_no_zero_for_a_score_that_the_judge_never_gave(run, monkeypatch, name):
    with LoopbackServer(lambda request: Fault(401)) as judge:
        monkeypatch.setenv("OPENAI_BASE_URL", judge.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        printed = run(name, "--no-open")[0]
    assert "0 of 1 passed" in printed
    assert "unknown" in printed
    assert "0.00" not in printed


def test_the_hosted_source_example_shows_both_sources(run):
    printed, pages, _ = run("hosted_source", "--no-open")
    assert "Pune: fail (local:booking fail, foundry:relevance pass" in printed
    assert all(words in pages["hosted-source"] for words in ("booking", "evalrun_1", "scripted stand-in"))


def test_the_hosted_leaf_example_batches_its_items(run):
    assert "pass: 150 items in 2 hosted runs" in run("hosted_leaf", "--no-open", "--items", "150")[0]
