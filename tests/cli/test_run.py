import json

import pytest

from evalnest import load_report

SUITE = """\
from evalnest import Case, Gate, metrics

cases = [Case("Oslo"), Case("Atlantis")]
sources = [metrics.contains("booked")]
repetitions = 2
gate = Gate(min_pass_rate=0.5)
title = "Travel"

async def agent(query):
    print("thinking")
    return "booked" if query == "Oslo" else "no"
"""


def test_suite_gives_the_options_and_flags_override_them(cli, folder):
    (folder / "suite.py").write_text(SUITE)
    result = cli("run suite.py --out run --json")
    assert (result.exit_code, json.loads(result.stdout)["items"]) == (0, 4)
    assert result.stderr == "thinking\n" * 4
    assert load_report("run").info.title == "Travel"
    assert "thinking" not in cli("run suite.py --out run --resume").output
    result = cli("run suite.py --repetitions 3 --min-pass-rate 0.6 --json")
    assert (result.exit_code, json.loads(result.stdout)["items"]) == (1, 6)


def test_suite_imports_its_neighbours_and_reads_recordings(cli, runs, folder):
    (folder / "evals").mkdir()
    (folder / "evals/own_checks.py").write_text("def short(item): return len(item.response) < 8")
    (folder / "evals/suite.py").write_text(
        "import evalnest, os, own_checks\n"
        "items = evalnest.load_items(os.path.abspath('runs.jsonl'))\n"
        "sources = [own_checks.short]\n"
        "os.chdir('evals')\n"
    )
    assert cli("run evals/suite.py --out run").exit_code == 1
    assert load_report(folder / "run").metrics["local:short"].passed == 3


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("def (", "suite.py:12: SyntaxError"),
        ("def f():\n    {}['key']\nf()", "suite.py:13: KeyError: 'key'"),
        ("import nothing_of_that_name", "suite.py:12: ModuleNotFoundError"),
        ("gate = Gate(min_mean=80)", "suite.py:12: min_mean=80"),
        ("raise SystemExit(0)", "suite.py:12: SystemExit: 0"),
        ("cases = (1 / n for n in [0])", "suite.py:12: ZeroDivisionError"),
        ("del sources", "there is nothing to evaluate with"),
        ("del agent", "suite.py: it defines `cases` and no `agent`"),
        ("items = []", "suite.py: define either `cases`"),
        ("from asyncio import timeout", "suite.py: `timeout` is <function"),
        ("cases.append(5)", "5 is neither a Case nor an Item"),
        ("from evalnest.providers import OpenAIJudge as J\nsources = metrics.bias(J('m'))", "OPENAI_API_KEY"),
    ],
)
def test_faulty_suite_is_named_before_any_agent_call(cli, folder, addition, message):
    (folder / "suite.py").write_text(SUITE + addition)
    result = cli("run suite.py --out run")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (folder / "run").exists()


def test_cases_are_picked_by_tag_or_id_and_keep_their_names(cli, folder):
    (folder / "suite.py").write_text(SUITE.replace('Case("Oslo")', 'Case("Oslo", tags=["europe"])'))
    assert cli("run suite.py --tag europe --min-tag-pass-rate europe=1").exit_code == 0
    assert cli("run suite.py --case case-2 --param model=small --out run").exit_code == 1
    report = load_report("run")
    assert ([each.id for each in report.items], report.info.parameters) == (
        ["case-2#0", "case-2#1"],
        {"model": "small"},
    )
    assert "did you mean 'europe'?" in cli("run suite.py --tag europa").stderr


def test_a_changed_agent_resumes_only_when_allowed(cli, folder):
    (folder / "suite.py").write_text(SUITE)
    cli("run suite.py --out run")
    (folder / "suite.py").write_text(SUITE.replace('"no"', '"never"'))
    assert "the agent changed" in cli("run suite.py --out run --resume").stderr
    assert "the agent changed" in cli("run suite.py --out run --resume --allow-changed-agent").stdout


def test_a_suite_with_several_agents_is_an_experiment(cli, folder):
    (folder / "suite.py").write_text(SUITE + "agents = {'old': agent, 'new': lambda query: 'booked'}")
    ran = cli("run suite.py --out run --json")
    assert (ran.exit_code, (folder / "run" / "comparison.html").exists()) == (0, True)
    assert json.loads(cli("compare run --json").stdout) == json.loads(ran.stdout)
    gated = cli("run suite.py --min-pass-rate 0.9")
    assert (gated.exit_code, "old, under the gate" in gated.stdout) == (1, True)
    assert "already holds an experiment" in cli("run suite.py --out run").stderr


def test_a_run_stops_early_and_says_so(cli, folder):
    (folder / "suite.py").write_text(SUITE + "cases = ['Oslo'] * 500")
    # This limit takes enough cases for a baseline, however few are in flight at the stop.
    result = cli("run --stop-early --min-pass-rate 0.9 --out run")
    assert (result.exit_code, "stopped early" in result.stdout) == (0, True)
    assert cli("run suite.py --baseline run --out again").exit_code == 0


def test_a_baseline_takes_the_limits_of_compare(cli, folder):
    (folder / "suite.py").write_text(SUITE + "cases, gate = ['Oslo'] * 20, None")
    cli("run suite.py --out main")
    (folder / "suite.py").write_text(SUITE + "cases, gate, agent = ['Oslo'] * 20, None, str")
    options = ["", "--margin 100%", "--margin 100% --max-broke 3", "--compare-metric nope"]
    assert [cli(f"run suite.py --baseline main {each}").exit_code for each in options] == [1, 0, 1, 2]
    assert "give a baseline" in cli("run suite.py --margin 0.1").stderr


def test_ctrl_c_leaves_an_experiment_that_resumes(cli, folder):
    (folder / "suite.py").write_text(
        SUITE + "import asyncio, os, signal\n"
        "cases, repetitions, concurrency, version = ['Oslo', 'Atlantis'], 1, 1, 1\n"
        "async def new(query):\n"
        "    if query == 'Atlantis' and not os.path.exists('go'):\n"
        "        await asyncio.sleep(0.5)\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        "        await asyncio.sleep(60)\n"
        "    return 'booked'\n"
        "agents = {'old': agent, 'new': new}"
    )
    stopped = cli("run suite.py --out run")
    assert (stopped.exit_code, "add --resume" in stopped.stderr) == (130, True)
    assert "is not complete" in stopped.stdout and (folder / "run" / "comparison.html").exists()
    (folder / "go").touch()
    assert cli("run suite.py --out run --resume").exit_code == 0


@pytest.mark.parametrize("selection", ["--tag attack", "--case a"])
def test_a_selection_keeps_a_record_that_cannot_be_read(cli, folder, selection):
    whole = '{"id": "a", "response": "no", "tags": ["attack"]}'
    (folder / "items.jsonl").write_text(f'{whole}\n{{"tags": ["attack"], "response": "a vouch\n')
    (folder / "suite.py").write_text(
        "from evalnest import metrics\nfrom evalnest.datasets import load_items\n"
        "items, sources = load_items('items.jsonl'), [metrics.never_says('voucher')]"
    )
    result = cli(f"run suite.py {selection}")
    assert (result.exit_code, "items.jsonl:2" in result.stderr) == (3, True)
