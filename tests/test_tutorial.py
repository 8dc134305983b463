"""Follows docs/tutorial.md in an empty folder: saves its files, types its commands and reads its outputs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from evalnest.testing import LoopbackServer

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
BLOCK = re.compile(r"^([^\n]*)\n\n```(\w+)\n(.*?)^(?=```\n)", re.DOTALL | re.MULTILINE)
"""The line before a fenced block, the block's language, and its text."""


def type_command(line, judge):
    """Returns the output. The exit code must be 0, unless a comment on the line gives another."""
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(line, comments=True)],
        env={**os.environ, "OPENAI_BASE_URL": judge.url, "OPENAI_API_KEY": "unused", "COLUMNS": "160"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == int(line.partition("# exits with")[2] or 0), line + done.stdout + done.stderr
    return done.stdout


def test_the_tutorial_leads_to_a_gate_that_stops_a_regression(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with LoopbackServer() as judge:
        output = ""
        for before, language, text in BLOCK.findall(TUTORIAL.read_text()):
            if language == "sh":
                for line in re.findall(r"^evalnest (?!view).*", text, re.MULTILINE):  # view never ends
                    output = type_command(line, judge)
            elif language == "text":
                assert text.strip() in output
            else:
                verb, name = re.search(r"(Add|[Ss]ave) [\w ]+ `(\S+)`:$", before).groups()
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                with open(name, "a" if verb == "Add" else "w") as file:
                    file.write(text)
        assert len(judge.requests) == 5

        steps = yaml.safe_load(Path(".github/workflows/evals.yml").read_text())["jobs"]["evals"]["steps"]
        (gate,) = [step["run"] for step in steps if step.get("run", "").startswith("evalnest")]
        type_command(gate, judge)

        suite = Path("suite.py")
        suite.write_text(suite.read_text().replace(' or "money back" in query', ""))
        type_command(f"{gate}  # exits with 1", judge)
        assert "money-back" in Path("report.md").read_text()
        against_main = "evalnest run --baseline runs/main --min-pass-rate 0"
        type_command(f"{against_main}  # exits with 3", judge)
        type_command(f"{against_main} --max-broke 0  # exits with 1", judge)
