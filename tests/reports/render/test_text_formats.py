import io
import re
import sys

import pytest
from markdown_it import MarkdownIt
from pypdf import PdfReader
from rich.console import Console

from evalnest import Score, UsageError, compare
from evalnest.model import Cause
from evalnest.reports.render.terminal import print_comparison, print_report


def markdown(path):
    return (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(path.read_text(encoding="utf-8"))
    )


def printed(show, subject, encoding="utf-8", width=120):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    show(subject, Console(file=file, width=width, color_system=None))
    file.seek(0)
    return file.read()


def pdf_text(path):
    return "\n".join(page.extract_text() for page in PdfReader(path).pages)


def test_markdown_has_the_verdict_the_table_and_the_failures(report, saved):
    page = markdown(saved(report, ".md"))
    for expected in (
        "The evaluation failed</h2>",
        ">4 of 5</td>",
        "<code>oslo-2</code>",
        "sold out",
        "ab" * 32,
    ):
        assert expected in page


def test_markup_in_markdown_stays_text(awkward, saved):
    page = markdown(saved(awkward, ".md"))
    assert "&lt;script&gt;" in page
    assert not re.search("<(script|img|a)[ >]|@someone", re.sub("<code>.*?</code>", "", page))
    metrics = re.search("<tbody>(.*?)</tbody>", page, re.DOTALL)[1]
    assert ">2 of 2</td>" in metrics  # a pipe that split a cell would have pushed it along


def test_terminal_gives_counts_and_says_each_problem_once(report, on_disk):
    lazy = on_disk(report)
    lazy.gate = report.gate
    text = printed(print_report, lazy)
    assert re.search(r"judged:quality +0\.86 .* 4 of 5 +4 +0 +1 +0", text)
    assert text.count("no reply in 60 s") == 1
    assert "The evaluation failed. 2 of 5 items passed, 2 failed, 1 inconclusive." in text
    assert "oslo-2 local:tool_success: book failed" in text
    assert lazy.items.read == 0


def test_terminal_shows_markup_and_escape_codes_as_text(awkward):
    text = printed(print_report, awkward, width=1000)
    assert r"[bold]loud[/] {nb} \x1b[31m" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("width", [1, 30, 80])
def test_narrow_and_ascii_consoles_lose_no_figure(build, encoding, width):
    report = build(Score(0.25, "错"), Score.not_measured("x"))
    text = "".join(printed(print_report, report, encoding, width).split())
    assert all(part in text for part in ("local:m", "0.25", "1of2", "\\u9519"))


def test_an_unknown_never_reads_as_zero(build):
    lost = Score.skipped(Cause.OUTAGE, "down")
    report = build(lost, lost)
    assert re.search(r"local:m +unknown .* 0 of 2", printed(print_report, report))
    crashed = build(lost, error="boom")
    report.items.append(crashed.items[0])
    assert re.search(r"local:m +0\.00–0\.67 ", printed(print_report, type(report)(report.items, {})))


def test_a_near_miss_is_not_rounded_into_a_pass(build, saved):
    assert "scored 0.699, needs 0.7" in saved(build(0.699), ".md").read_text(encoding="utf-8")
    assert "99.97%" in printed(print_report, build(0.0, *[Score(1.0)] * 2999))


def test_a_comparison_names_the_change_and_the_cases_in_every_form(build, saved):
    comparison = compare(build(*[1.0] * 20), build(*[0.0] * 12, *[1.0] * 8))
    forms = [printed(print_comparison, comparison), pdf_text(saved(comparison, ".pdf"))]
    for text in forms + [
        saved(comparison, suffix).read_text(encoding="utf-8") for suffix in (".md", ".html")
    ]:
        assert all(part in text for part in ("The comparison failed", "-0.600", "12 got worse", "i3"))


def test_pdf_leads_from_the_verdict_to_the_faulty_call(report, saved):
    text = pdf_text(saved(report, ".pdf"))
    for expected in ("The evaluation failed", "4 of 5", "oslo-2", "Call 2", "Error: sold out", "ab" * 32):
        assert expected in text


def test_pdf_keeps_other_scripts_and_escapes_what_it_cannot_draw(build, saved, caplog):
    words = ["Привет", "Γειά", "你好世界", "こんにちは", "안녕", "ภาษาไทย", "{nb}"]
    report = build(*[Score(0.0, word) for word in [*words, "مرحبا", "😀\ud800\x1b"]])
    # pypdf reads the CJK font's two-byte codes a byte at a time, and so adds NULs. Poppler does not.
    text = pdf_text(saved(report, ".pdf")).replace("\x00", "")
    assert [word for word in words if word not in text] == []
    assert set("مرحبا") <= set(text)
    assert r"\U0001f600\ud800\x1b" in text
    assert not caplog.records  # both fpdf2 and fontTools log the glyphs and tables that they drop


def test_pdf_without_its_extra_gives_the_install_command(report, saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "fpdf", None)
    for module in ("pdf", "pdf_pages"):
        monkeypatch.delitem(sys.modules, f"evalnest.reports.render.{module}", raising=False)
    with pytest.raises(UsageError, match=re.escape('pip install ".[pdf]"')):
        saved(report, ".pdf")
