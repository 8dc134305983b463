import json
import sqlite3
from contextlib import closing

import pytest

from evalnest import Item, evaluate_sync, export_failures, load_cases, metrics


def test_read_prints_valid_json_for_each_item(cli, jsonl):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"x": float("nan")}}}
    messages = [
        {"role": "user", "content": "Add"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Error: no number"},
        {"role": "assistant", "content": "I cannot"},
    ]
    jsonl("runs.jsonl", {"id": "a", "messages": messages}, {"query": "q", "response": "r"}, "{")
    result = cli("read runs.jsonl --json")
    first, text_only, bad = (
        json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()
    )
    assert [first[key] for key in ("id", "query", "response")] == ["a", "Add", "I cannot"]
    assert first["tool_calls"] == [{"name": "add", "arguments": {"x": "NaN"}, "outcome": "error"}]
    assert first["calls_recorded"] and not text_only["calls_recorded"]
    assert bad["unreadable"].startswith("runs.jsonl:3") and result.exit_code == 3


def test_read_totals_the_airline_file(cli, data):
    result = cli("read", data / "tau/gpt-4o-airline.json")
    assert result.stdout.endswith("200 items, 5,308 messages, 1,164 tool calls, 73 tool errors\n")


def test_metrics_lists_every_name_with_its_needs(cli):
    listed = {entry["name"]: entry for entry in json.loads(cli("metrics --json").stdout)}
    assert listed["tool_calls_match"]["needs"] == ["tool_calls", "expected_calls"]
    assert listed["benchmark:agentic_execution"]["judged"]
    shown = cli("metrics", env={"COLUMNS": "80"}).stdout
    assert [name for name in listed if name not in shown] == []


def test_report_writes_several_formats_of_a_failed_run(cli, runs, folder):
    scored = cli("score runs.jsonl -m contains:booked --out run --json")
    assert cli("report run --to a.xml --to out/a.json").exit_code == 0
    assert 'failures="1"' in (folder / "a.xml").read_text()
    assert cli("report out/a.json --json").stdout == scored.stdout
    assert "3 of 4 items passed" in cli("report run").stdout
    assert cli("report nowhere --to a.md").exit_code == 2


def test_compare_fails_only_a_drop_beyond_the_margin(cli, jsonl, folder):
    for name, good in (("base", 40), ("new", 20)):
        jsonl(f"{name}.jsonl", *[{"query": "q", "response": "r" * (n < good)} for n in range(40)])
        cli(f"score {name}.jsonl -m non_empty --out {name}")
    assert cli("compare base base").exit_code == 0
    assert cli("compare base new --margin 60% -m non_empty").exit_code == 0
    result = cli("compare base new --json --to change.md")
    assert (result.exit_code, len(json.loads(result.stdout)["broke"])) == (1, 20)
    assert "20 got worse" in (folder / "change.md").read_text()


def test_verify_names_a_changed_record(cli, runs):
    head = json.loads(cli("score runs.jsonl --out run --json").stdout)["audit_hash"]
    result = cli("verify run --head", head)
    assert result.exit_code == 0 and head in result.stdout
    assert cli("verify run --head", "0" * 64).exit_code == 1
    assert cli("verify run --head", "").exit_code == 2
    with closing(sqlite3.connect("run/journal.sqlite")) as db, db:
        db.execute("UPDATE records SET body = replace(body, 'Trip', 'Trap') WHERE number = 2")
    result = cli("verify run")
    assert result.exit_code == 1 and "record 2" in result.stderr
    assert cli("verify nowhere").exit_code == 2


def test_export_saves_failures_and_keeps_an_existing_dataset(cli, runs):
    cli("score runs.jsonl -m contains:booked --out run")
    assert cli("export run --to runs.jsonl").exit_code == 2
    assert cli("export run --to failed.jsonl").exit_code == 0
    assert [case.query for case in load_cases("failed.jsonl")] == ["Trip 3"]
    assert cli("export run --to failed.jsonl --force").exit_code == 0


def test_calibrate_reproduces_a_published_auc(cli, data):
    result = cli("calibrate --label supported --score t5 --json", data / "labels/wice-scores.csv")
    assert json.loads(result.stdout)["auc"] == pytest.approx(0.9126, abs=5e-5)


def test_calibrate_scores_a_metric_and_counts_a_lost_record(cli, jsonl):
    rows = [{"query": "q", "response": "r" * n, "verdict": ["bad", "good"][n]} for n in (0, 1, 0, 1)]
    jsonl("labels.jsonl", *rows)
    command = "calibrate labels.jsonl --label verdict -m non_empty"
    assert "name the positive one" in cli(command).stderr
    result = cli(f"{command} --positive good")
    assert result.exit_code == 0 and "Judge quality: pass" in result.stdout
    jsonl("labels.jsonl", *rows, "{")
    assert cli(f"{command} --positive good").exit_code == 3


def test_export_names_the_failures_that_it_cannot_write(cli, caplog):
    report = evaluate_sync([Item(response="no")], [metrics.contains("booked")], journal="run")
    assert export_failures(report, "a.jsonl") == 0
    assert "left out 1 failed item" in caplog.text
    assert "warning: left out 1 failed item" in cli("export run --to b.jsonl").stderr


@pytest.mark.parametrize("path", ["user", "metadata.user"])
def test_erase_finds_metadata_wherever_a_record_keeps_it(cli, jsonl, path):
    kept = [{"user": 42}, {"metadata": {"user": 42}}, {"user": [7, 42]}, {"metadata": {"user": 7}}, {}]
    jsonl("users.jsonl", *[{"response": "Hello", **each} for each in kept])
    cli("score users.jsonl -m non_empty --out run")
    assert cli(f"erase run --metadata {path}=42 --dry-run").stdout.split() == ["item-1", "item-2", "item-3"]
