import json
import re

import pytest

from evalnest import Case, evaluate_sync, load_report
from evalnest.testing import Fault, LoopbackServer, Verdicts

FAILED_CALL = [
    {"role": "user", "content": "Book it"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "book", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "Error: sold out"},
    {"role": "assistant", "content": "Done"},
]


def test_a_failed_call_late_in_piped_input_fails_the_run(cli):
    right = {"query": "q", "response": "a", "expected_output": "a"}
    text = "".join(f"{json.dumps(record)}\n" for record in [*[right] * 1001, {"messages": FAILED_CALL}])
    result = cli("score - --json", input=text)
    assert (result.exit_code, json.loads(result.stdout)["failed"]) == (1, 1)


def test_airline_file_gives_the_published_counts(cli, data, folder):
    result = cli(
        "score --field messages=traj --field case=task_id --field expected_calls=info.task.actions "
        "-m tool_success -m tool_calls_match -m field:reward --out run --json",
        data / "tau/gpt-4o-airline.json",
    )
    summary = json.loads(result.stdout)
    assert (result.exit_code, result.stderr, summary["passed"], summary["failed"]) == (1, "", 52, 148)
    rows = {
        key: [row["passed"], row["failed"], row["not_applicable"]] for key, row in summary["metrics"].items()
    }
    assert rows == {
        "local:tool_success": [146, 36, 18],
        "local:tool_calls_match": [48, 124, 28],
        "local:reward": [84, 116, 0],
    }
    assert summary["metrics"]["local:reward"]["pass_hat_k"] == pytest.approx(
        [0.42, 0.273, 0.22, 0.2], abs=5e-4
    )
    assert "book_reservation" in (folder / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("-m non_empty", 0),
        ("-m contains:booked", 1),
        ("-m tool_success", 3),
        ("-m contains:booked --min-pass-rate 75%", 0),
        ("-m contains:booked --min-pass-rate 0.76", 1),
        ("-m contains:booked -m non_empty --min-mean contains=0.7 --min-pass-rate local:non_empty=1", 0),
        ("-m contains:booked -m non_empty --min-mean contains=0.8 --min-pass-rate contains=0.5", 1),
        ("-m non_empty -m tool_success --min-mean non_empty=1", 0),
        ("-m non_empty -m tool_success --min-mean non_empty=1 --min-coverage 0.9", 3),
    ],
)
def test_exit_code_is_the_gates_verdict(cli, runs, options, code):
    assert cli(f"score runs.jsonl {options}").exit_code == code


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.jsonl", "missing.jsonl: no such file"),
        ("broken.json", "broken.json:2"),
        ("runs.jsonl broken.json", "broken.json:2"),
        ("runs.jsonl -m tool_sucess", "did you mean 'tool_success'?"),
        ("runs.jsonl --field messages=log", "runs.jsonl:1: no record has 'log'"),
        ("runs.jsonl --field messages", "is not NAME=PATH"),
        ("runs.jsonl --format word", "word"),
        ("runs.jsonl --tools none.json", "none.json: no such file"),
        ("runs.jsonl --timeout nan", "not a number above 0"),
        ("runs.jsonl --min-pass-rate 90", "0.9 or 90%"),
        ("runs.jsonl --min-mean relevance=0.5", "there is no metric 'relevance'"),
        ("runs.jsonl -m quality", "--judge MODEL"),
        ("runs.jsonl -m quality --judge gpt-4o-mini", "set OPENAI_API_KEY"),
        ("runs.jsonl -m quality --judge mine --azure", "set AZURE_OPENAI_ENDPOINT"),
        ("runs.jsonl --to report.docx", "cannot tell the format"),
        ("good.json --to good.json", "is an input"),
        ("runs.jsonl --colour", "No such option"),
    ],
)
def test_bad_usage_gives_one_line_and_leaves_no_folder(cli, runs, jsonl, folder, arguments, cause):
    jsonl("broken.json", "[", '{"query": oops},', "{}]")
    jsonl("good.json", [{"query": "q", "response": "r"}])
    result = cli(f"score {arguments} --out run --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1
    assert not (folder / "run").exists()


def test_bad_record_is_named_and_the_rest_are_scored(cli, jsonl):
    jsonl("runs.jsonl", {"query": "q", "response": "r"}, '{"query": ', {"query": "q", "response": "r"})
    result = cli("score runs.jsonl -m non_empty --json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["passed"], summary["inconclusive"]) == (3, 2, 1)
    assert result.stderr.startswith("evalnest: warning: runs.jsonl:2: ") and result.stderr.count("\n") == 1


def test_empty_file_is_inconclusive(cli, jsonl):
    jsonl("runs.jsonl")
    assert cli("score runs.jsonl --out run").exit_code == 3


def test_default_metrics_fit_the_end_of_a_long_file_too(cli, jsonl):
    jsonl("runs.jsonl", *[{"response": "r", "expected_output": "r"}] * 1100, {"messages": FAILED_CALL})
    summary = json.loads(cli("score runs.jsonl --json").stdout)
    assert (summary["passed"], summary["metrics"]["local:tool_success"]["failed"]) == (1100, 1)


def test_out_never_overwrites_and_resume_refuses_changed_inputs(cli, runs, jsonl, folder):
    command = "score runs.jsonl -m non_empty --out run"
    assert cli(command, "--title", "Nightly").exit_code == 0
    assert "already holds a run" in cli(command).stderr
    assert "the inputs changed" in cli(f"{command} --resume --field response=query").stderr
    assert "Nightly" in (folder / "run/report.html").read_text()
    assert cli(f"{command} --resume").exit_code == 0
    jsonl("runs.jsonl", {"query": "q", "response": "r"})
    assert "the inputs changed" in cli(f"{command} --resume").stderr
    (folder / "run/journal.sqlite").unlink()
    assert "already holds a report.html" in cli(command).stderr


def test_standard_input_is_scored_and_cannot_be_resumed(cli, runs, folder):
    text = (folder / "runs.jsonl").read_text()
    assert json.loads(cli("score - -m non_empty --out run --json", input=text).stdout)["passed"] == 4
    assert "save it to a file" in cli("score - --out run --resume", input=text).stderr


def test_stored_run_is_scored_again_with_other_metrics(cli, runs, folder):
    cli("score runs.jsonl -m non_empty --out first")
    (folder / "runs.jsonl").unlink()
    assert cli("score first -m contains:booked --to second.json").exit_code == 1
    assert [item.verdict for item in load_report("second.json").items] == ["pass", "pass", "pass", "fail"]


def test_stream_loses_no_event(cli, jsonl):
    jsonl("runs.jsonl", *[{"query": "q", "response": "r"}] * 2000)
    result = cli("score runs.jsonl -m non_empty --stream")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["sequence"] for event in events] == list(range(1, 6002))
    assert (events[-1]["type"], events[-1]["verdict"]) == ("run_finished", "pass")
    assert "2,000 of 2,000 items passed" in result.stderr


def test_judge_settings_reach_the_server(cli, runs):
    with LoopbackServer(Verdicts({"fluency": 1})) as server:
        command = f"score runs.jsonl -m quality -m non_empty --judge m --judge-url {server.url} --json"
        summary = json.loads(
            cli(f"{command} --cache cache --judge-key-env KEY", env={"KEY": "secret"}).stdout
        )
        assert {key: row["failed"] for key, row in summary["metrics"].items()} == {
            "local:non_empty": 0,
            "judged:relevance": 0,
            "judged:coherence": 0,
            "judged:fluency": 4,
        }
        assert [request.headers["authorization"] for request in server.requests] == ["Bearer secret"] * 4
        assert cli(f"{command} --cache cache").exit_code == 1 and len(server.requests) == 4
        cli(f"{command} --votes 2 --no-combine")
        assert len(server.requests) == 4 + 4 * 3 * 2
        assert cli(f"{command} --max-cost 0 --prices 1,1").exit_code == 3 and len(server.requests) == 28
        azure = {"AZURE_OPENAI_ENDPOINT": server.origin, "AZURE_OPENAI_API_KEY": "secret"}
        assert cli("score runs.jsonl -m relevance --judge mine --azure", env=azure).exit_code == 0
        assert "/openai/v1/" in server.requests[-1].path


def test_rejected_key_is_one_warning_and_resume_finishes_the_run(cli, runs):
    with LoopbackServer(Fault(401, "wrong key")) as server:
        command = f"score runs.jsonl -m relevance --judge m --judge-url {server.url} --out run --json"
        result = cli(command)
        assert result.exit_code == 3
        assert result.stderr.startswith("evalnest: warning: ") and result.stderr.count("\n") == 1
        server.script(None)
        assert cli(f"{command} --resume").exit_code == 0


@pytest.mark.parametrize(
    "command", ["score odd.jsonl -m equals:x --title \x1b[2J", "read odd.jsonl", "metrics"]
)
def test_odd_text_is_harmless_on_a_narrow_console(cli, jsonl, command):
    odd = "\x1b[2J\x9b [/bold] \ud800 東京"
    jsonl("odd.jsonl", {"id": odd, "query": odd, "response": odd})
    result = cli(command, env={"COLUMNS": "12"})
    assert result.exit_code in (0, 1) and result.stdout
    assert "\x1b" not in result.output and "\x9b" not in result.output


def test_by_shows_a_row_for_each_value_and_leaves_json_whole(cli, jsonl):
    answers = {"gold": "booked", "free": "Sorry."}
    jsonl("tiers.jsonl", *[{"response": text, "metadata": {"tier": tier}} for tier, text in answers.items()])
    command = "score tiers.jsonl -m contains:booked --by"
    shown, as_json = cli(f"{command} tier"), cli(f"{command} tier --json")
    for text in shown.stdout, as_json.stderr:
        assert re.search(r"gold .* 100(\.0)?%", text) and re.search(r"free .* 0(\.0)?%", text)
    assert json.loads(as_json.stdout)["passed"] == 1
    misspelt = cli(f"{command} teir --json")
    assert misspelt.exit_code == 2 and "the keys there are tier" in misspelt.stderr


def test_a_stored_run_is_scored_again_with_its_cases_own_checks(cli):
    cases = [Case("a", expected_output="refunded", metrics=["never_says:voucher"]), Case("b", metrics=[bool])]
    evaluate_sync(cases, agent=lambda query: "refunded as a voucher", journal="own")
    again = json.loads(cli("score own --json").stdout)
    assert (again["failed"], again["inconclusive"]) == (1, 1)
    assert cli("score own -m non_empty").exit_code == 0
