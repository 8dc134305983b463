import json
import sys

import pytest
from click.testing import CliRunner

from evalnest.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # a suite adds its folder
    monkeypatch.delenv("COLUMNS", raising=False)
    return tmp_path


@pytest.fixture
def cli():
    """Runs a command line in this process. Further arguments are added as they are."""

    def run(line, *more, **options):
        return CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False, **options)

    return run


@pytest.fixture
def jsonl(folder):
    """Writes records, or lines of text, to a file."""

    def write(name, *records):
        lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
        (folder / name).write_text("\n".join(lines) + "\n")

    return write


@pytest.fixture
def runs(jsonl):
    """runs.jsonl: three answers that hold "booked", and one that does not."""
    answers = ["booked", "It is booked.", "booked!", "Sorry."]
    jsonl("runs.jsonl", *[{"query": f"Trip {n}", "response": text} for n, text in enumerate(answers)])
