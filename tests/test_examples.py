"""The examples that need nothing but evalnest. The others are tested beside the features that they show."""

import runpy
from pathlib import Path

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parent / "examples"


def run(name, monkeypatch, folder):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_travel_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    run("travel_agent.py", monkeypatch, tmp_path)
    screen = capsys.readouterr().out
    assert len(screen.splitlines()) < 24
    assert "2 of 4 items passed, 1 failed, 1 inconclusive" in screen
    assert 'Tokyo: book_flight: expected to = "HND", got "TOK"' in screen
    page = (tmp_path / "runs" / "travel_agent.html").read_text()
    assert "Where would you like to go?" in page
    assert "there is no airport TOK" in page
    assert "no answer in 0.5 s" in page


def test_full_conversation(tmp_path, monkeypatch, capsys):
    run("full_conversation.py", monkeypatch, tmp_path)
    text_only, whole = capsys.readouterr().out.split("whole: pass")
    assert (text_only.count("not measured"), whole.count("not measured")) == (2, 0)


def test_no_example_goes_untested():
    tests = "".join(path.read_text() for path in TESTS.rglob("*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.stem not in tests] == []


def test_variants(tmp_path, monkeypatch, capsys):
    run("variants.py", monkeypatch, tmp_path)
    assert "no worse than the baseline: large, terse\n" in capsys.readouterr().out
