"""The README and the docs are true: their code runs, their commands exist and their links lead somewhere."""

import ast
import asyncio
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import evalnest
from evalnest import metrics, providers
from evalnest.cli import main
from evalnest.testing import LoopbackServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


# The tutorial's blocks are files, which test_tutorial.py saves and runs.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.stem != "tutorial"], ids=lambda page: page.stem
)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with LoopbackServer() as server, asyncio.Runner() as loop:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        for number, block in enumerate(blocks(page), 1):
            code = compile(block, f"{page.name}, block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(pending := eval(code, namespace)):
                loop.run(pending)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@every_page
def test_commands_and_their_options_exist(page):
    shown = "".join(
        re.findall(r"^```(?:sh|console|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )
    for name, rest in re.findall(r"(?:^|\s)evalnest ([a-z]+)(.*)", shown.replace("\\\n", " "), re.MULTILINE):
        known = {"--help", *(option for parameter in main.commands[name].params for option in parameter.opts)}
        words = shlex.split(rest.partition("|")[0], comments=True)
        assert {word for word in words if word.startswith("--")} <= known, f"evalnest {name}{rest}"


def test_the_command_line_page_has_every_command_and_no_other_option():
    text = (ROOT / "docs" / "cli.md").read_text()
    assert set(re.findall(r"^\| \[?`([a-z]+)", text, re.MULTILINE)) == set(main.commands)
    known = {option for each in (main, *main.commands.values()) for one in each.params for option in one.opts}
    assert set(re.findall(r"--[a-z][a-z-]+", text)) <= {"--help", *known}


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_api_reference_builds_and_has_every_public_name(tmp_path):
    built = subprocess.run(
        [sys.executable, ROOT / "docs" / "api.py", tmp_path], capture_output=True, text=True
    )
    assert (built.returncode, built.stderr) == (0, "")
    pages = {}
    for module, names in [
        (evalnest, {*evalnest.__all__} - {"benchmarks", "metrics", "presets"}),
        (metrics, {*metrics.code.__all__, *metrics.judged.__all__} - {"match"}),
        (providers, {*providers.__all__}),
    ]:
        pages[module] = (tmp_path / f"{module.__name__.replace('.', '/')}.html").read_text()
        assert names <= set(re.findall(r'<section id="(\w+)">', pages[module]))
    section = re.search(r'<section id="evaluate">.*?</section>', pages[evalnest], re.DOTALL)[0]
    for option in inspect.signature(evalnest.evaluate).parameters:
        assert f"<strong>{option}:</strong>" in section
    assert 'href="evalnest/providers.html"' in pages[evalnest]
    assert 'id="Run.snapshot"' in pages[evalnest]  # inherited
    assert "Does the response address what the user asked?" in pages[metrics]
