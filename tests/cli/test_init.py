import json
import re
import shlex

import jsonschema
import pytest
import yaml


def test_a_new_suite_passes_with_no_key(cli, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert cli("init").stdout.endswith("Next: evalnest run\n")
    result = cli("run")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "2 of 2 items passed" in result.stdout


def test_the_next_command_finds_a_suite_in_another_folder(cli):
    next_command = cli("init", "my evals/new").stdout.partition("Next: evalnest")[2]
    assert cli("", *shlex.split(next_command)).exit_code == 0


def test_the_cases_satisfy_the_schema_that_they_name(cli, folder):
    cli("init")
    text = (folder / "cases.yaml").read_text()
    schema = folder / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
    jsonschema.validate(yaml.safe_load(text), json.loads(schema.read_text()))


@pytest.mark.parametrize("name", ["suite.py", "cases.yaml", "case.schema.json"])
def test_nothing_is_written_where_a_file_exists(cli, folder, name):
    (folder / name).write_text("mine")
    result = cli("init")
    assert result.exit_code == 2 and f"would replace {name}" in result.stderr
    assert {path.name: path.read_text() for path in folder.iterdir()} == {name: "mine"}


def test_a_file_is_no_folder(cli, folder):
    (folder / "evals").write_text("mine")
    assert "evals is a file" in cli("init evals").stderr
