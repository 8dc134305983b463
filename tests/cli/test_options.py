"""Each option changes the result as its help says, or is named as unused."""

import json

import pytest
from distributed import LocalCluster

from evalnest import Item, Telemetry, Usage, evaluate_sync, load_report, metrics
from evalnest.testing import Delay, Hang, LoopbackServer

SUITE = """\
from evalnest import Case, Message, Reply, Step, Telemetry, Usage, Workflow, metrics
from evalnest.providers import OpenAIJudge

def answering(wrong=0, tokens=100):
    async def agent(query):
        text = "sorry" if int(query) < wrong else "booked"
        return Reply(text, telemetry=Telemetry(usage=Usage(tokens, 0)))
    return agent

cases = [Case(str(n), tags=["rare" if n < 4 else "usual"], metadata={"odd": n % 2}) for n in range(60)]
sources = [metrics.contains("booked")]
agent = answering()
"""
WORSE = "agent = answering(wrong=4, tokens=150)"
AGENTS = "agents = {'old': agent, 'new': answering(wrong=4, tokens=150)}"
TEAM = """
def agent(query):
    plan, text = Message("assistant", "It fits."), Message("assistant", "booked")
    steps = [Step("planner", messages=[plan]), Step("writer", messages=[text])]
    return Reply([plan, text], workflow=Workflow(steps))
"""
THREE_TURNS = """
cases = ["Oslo"]
agent = lambda query, history: "booked" if history else "When?"
user = lambda history: "Today" if len(history) < 6 else None
"""
CASE_JUDGED = "cases = [Case('1', metrics=['relevance'])]"
JUDGING = ["score labels.jsonl -m relevance", "calibrate labels.jsonl --label good -m relevance"]


@pytest.fixture
def suite(folder):
    return lambda addition="": (folder / "suite.py").write_text(SUITE + addition)


@pytest.fixture
def server(monkeypatch):
    with LoopbackServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def labels(jsonl):
    rows = [{"good": True, "harm": 1, "response": "booked"}, {"good": False, "harm": 4, "response": "no"}]
    jsonl("labels.jsonl", *[{"query": f"Trip {n}", **row} for n, row in enumerate(rows * 3)])


@pytest.mark.parametrize(
    ("split", "queries", "code"),
    [("full", ["Oslo"], 0), ("last_turn", ["Today"], 0), ("per_turn", ["Oslo", "Today"], 1)],
)
def test_read_shows_the_split_that_is_scored(cli, jsonl, split, queries, code):
    turns = [("user", "Oslo"), ("assistant", "When?"), ("user", "Today"), ("assistant", "booked")]
    jsonl("chat.jsonl", {"messages": [{"role": role, "content": text} for role, text in turns]})
    read = cli(f"read chat.jsonl --split {split} --json").stdout.splitlines()
    assert [json.loads(line)["query"] for line in read] == queries
    assert (
        cli(f"score chat.jsonl -m contains:booked --split {split} --subject v2 --out run").exit_code == code
    )
    report = load_report("run")
    assert ([each.item.query for each in report.items], report.info.subject) == (queries, "v2")


@pytest.mark.parametrize(
    ("addition", "options", "code", "said"),
    [
        (WORSE, "--min-pass-rate 0.9", 0, "pass rate 0.933"),
        (WORSE, "--min-pass-rate 0.9 --each-tag --stream", 1, "tag rare: pass rate 0,"),
        (WORSE, "--min-pass-rate 0.9 --each-agent", 3, "no item has several agents"),
        (TEAM, "--each-agent", 1, "agent planner: pass rate 0,"),
        (THREE_TURNS, "--max-turns 3", 0, "1 of 1 item passed"),
        (THREE_TURNS, "--max-turns 2", 1, "not done at max_turns=2"),
        (THREE_TURNS, "--split per_turn", 1, "2 of 3 items passed"),
        (AGENTS, "--alpha 1% --by odd", 0, "odd in new"),
        (AGENTS, "--alpha 1% --max-token-rise 49%", 1, "100 to 150"),
        (AGENTS, "--alpha 1% --min-pass-rate 0.9 --each-tag", 1, "new, under the gate: tag rare"),
        (AGENTS, "--subject v2", 2, "an experiment takes no subject"),
        ("", "--max-latency-rise 10%", 2, "give a baseline"),
        ("", "--temperature 0 --max-cost 1", 2, "give --judge MODEL with --max-cost, --temperature"),
    ],
)
def test_options_of_run_decide_its_verdict(cli, suite, addition, options, code, said):
    suite(addition)
    result = cli(f"run {options}")
    assert (result.exit_code, said in result.output) == (code, True), result.output


@pytest.mark.parametrize("command", ["compare main new", "score new -m contains:booked --baseline main"])
def test_limits_of_a_comparison(cli, command):
    for name, wrong, latency, tokens in [("main", 0, 1.0, 100), ("new", 4, 2.5, 150)]:
        telemetry = Telemetry(latency=latency, usage=Usage(tokens, 0))
        items = [Item(id=str(n), response="booked" * (n >= wrong), telemetry=telemetry) for n in range(60)]
        evaluate_sync(items, [metrics.contains("booked")], journal=name)
    # With 4 of 60 cases broken, t is 2.05 and p is 0.022. Two measures share alpha.
    codes = {
        "--alpha 0.05": 1,
        "--alpha 0.04": 0,
        "--alpha 0.04 --max-token-rise 0.5": 0,
        "--alpha 0.04 --max-token-rise 49%": 1,
        "--alpha 0.04 --max-token-rise 20": 2,
        "--alpha 0.04 --max-latency-rise 150%": 0,
        "--alpha 0.04 --max-latency-rise 149%": 1,
        "--alpha 0.04 --max-latency-rise 1.6": 2,
    }
    assert {options: cli(f"{command} {options} --json").exit_code for options in codes} == codes


def test_paths_are_those_of_the_shell_when_a_suite_changes_folder(cli, suite, folder, server):
    suite(CASE_JUDGED)
    cli("run --judge m --out main")
    suite(f"{CASE_JUDGED}\nimport os\nos.mkdir('evals')\nos.chdir('evals')")
    assert cli("run --judge m --baseline main --cache verdicts").exit_code == 0
    assert (folder / "verdicts").exists()


def test_a_seed_fixes_the_order(cli, suite):
    def order(seed):
        events = map(json.loads, cli(f"run --stop-early --seed {seed} --stream").stdout.splitlines())
        return [event["item_id"] for event in events if event["type"] == "item_started"]

    suite()
    assert order(0) == order(0) != order(1)


@pytest.mark.parametrize(
    ("command", "addition", "said"),
    [
        ("run --seed 1", "", "--seed will not be used"),
        ("run --seed 1", "stop_early = True", ""),
        (
            "run --max-turns 2",
            "import evalnest\nitems = evalnest.Item(response='booked')\ndel cases, agent",
            "--max-turns will",
        ),
        ("run --judge m", "", "--judge will not be used"),
        ("run --judge m", CASE_JUDGED, ""),
        (
            "run --judge m",
            f"{CASE_JUDGED}\nsources = metrics.fluency(OpenAIJudge('own'))",
            "has its own judge",
        ),
        ("score labels.jsonl -m non_empty --deadline 1 --max-tokens 9", "", "--max-tokens, --deadline will"),
        ("score labels.jsonl -m non_empty --timeout 60", "", ""),
        ("calibrate run --label good -m contains --temperature 0", "", "--temperature will not be used"),
    ],
)
def test_an_option_with_nothing_to_act_on_is_named(cli, suite, labels, server, command, addition, said):
    suite(addition)
    if command.startswith("calibrate"):
        cli("score labels.jsonl -m contains:booked --out run")
    result = cli(f"{command} --json")
    assert result.exit_code == 0
    assert said in result.stderr if said else not result.stderr


@pytest.mark.parametrize("command", [*JUDGING, "run"])
def test_settings_reach_the_judge(cli, suite, labels, server, command):
    suite(CASE_JUDGED)
    cli(f"{command} --judge m --temperature 0 --max-tokens 77")
    assert {(each.json["temperature"], each.json["max_tokens"]) for each in server.requests} == {(0, 77)}
    assert "not a number from 0" in cli(f"{command} --judge m --temperature nan").stderr


@pytest.mark.parametrize("command", JUDGING)
def test_concurrency_and_deadline_limit_the_judge(cli, labels, server, command):
    server.script(lambda request: Delay(0.02))
    cli(f"{command} --judge m --concurrency 1")
    assert (len(server.requests), server.peak) == (6, 1)
    server.script(lambda request: Hang())
    assert cli(f"{command} --judge m --deadline 0.05 --timeout 3600").exit_code == 3


@pytest.mark.parametrize("options", ["-m supported", "-m relevance --judge m"])
def test_judge_unsure_says_what_it_lacks(cli, labels, options):
    assert "needs both -m supported and --judge" in cli(f"score labels.jsonl {options} --judge-unsure").stderr


def test_a_cluster_replaces_the_workers_of_a_suite(cli, suite):
    suite("import os\nworkers, here = 2, os.getpid()\nagent = lambda query: 'booked' * (os.getpid() != here)")
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, host="127.0.0.1", scheduler_kwargs={"dashboard": False}, **addresses
    ) as own:
        assert cli(f"run --cluster {own.scheduler_address}").exit_code == 0


@pytest.mark.parametrize(
    ("options", "accuracy"),
    [
        ("--score harm", None),
        ("--score harm --threshold 2", 0),
        ("--score harm --threshold 1 --lower-is-better", 1),
        ("--score harm --threshold 4 --lower-is-better", 0.5),
        ("-m contains:booked --threshold 1", 1),
        ("-m contains:booked --threshold 0", 0.5),
    ],
)
def test_calibrate_applies_the_pass_mark_in_either_direction(cli, labels, options, accuracy):
    result = cli(f"calibrate labels.jsonl --label good {options} --json")
    assert (json.loads(result.stdout)["accuracy"], result.exit_code == 0) == (accuracy, accuracy == 1)
