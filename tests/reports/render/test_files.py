import pytest

from evalnest import Score, UsageError, compare
from evalnest.reports import Report, Tally
from evalnest.reports.render import check_path

SUFFIXES = [".html", ".pdf", ".xml", ".md", ".json", ".csv"]


def test_unknown_suffix_is_refused_with_the_choices(report, tmp_path):
    with pytest.raises(UsageError, match=r"report\.txt.*\.html, \.pdf, \.xml, \.md, \.json, \.csv"):
        report.write(tmp_path / "new" / "report.txt")
    with pytest.raises(UsageError, match="comparison"):
        compare(report, report).write(tmp_path / "changes.xml")
    with pytest.raises(UsageError):
        check_path("report")
    assert not list(tmp_path.iterdir())


def test_folders_are_made_and_the_suffix_may_be_upper_case(report, tmp_path):
    report.write(tmp_path / "a" / "b" / "REPORT.MD")
    assert [path.name for path in (tmp_path / "a" / "b").iterdir()] == ["REPORT.MD"]


def test_a_place_that_cannot_be_written_is_named(report, tmp_path):
    (tmp_path / "taken.md").mkdir()
    with pytest.raises(UsageError, match=r"cannot write .*taken\.md"):
        report.write(tmp_path / "taken.md")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.md"]


def test_an_interrupted_write_leaves_the_old_file(report, tmp_path):
    def items():
        yield report.items[0]
        raise KeyboardInterrupt

    (path := tmp_path / "report.json").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        Report(items(), {}, tally=Tally(report.items)).write(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_items_are_read_once_at_most(report, on_disk, saved, suffix):
    lazy = on_disk(report)
    saved(lazy, suffix)
    assert lazy.items.passes == 1 + (
        suffix == ".html"
    )  # Its histograms, which a journal draws from its index.


@pytest.mark.parametrize(("suffix", "most"), [(".html", 5000 + 1000), (".md", 100)])
def test_bounded_forms_stop_early_and_say_what_they_left_out(build, on_disk, saved, suffix, most):
    lazy = on_disk(build(*[Score(0.0), Score(1.0)] * 3000))
    text = saved(lazy, suffix).read_text(encoding="utf-8")
    assert lazy.items.read <= most
    assert "3,000 of 6,000 items passed" in text
    left_out = {
        ".html": "5,500 items are left out (2,525 failed, 2,975 passed)",
        ".md": "5,980 items are left",
    }
    assert left_out[suffix] in text
    assert suffix == ".md" or "first 5,000 of 6,000" in text


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_a_late_failure_is_not_crowded_out(build, saved, suffix):
    lost = Score.not_measured("no context")
    report = build(*[lost] * 600, Score(0.0, "the needle"))
    assert saved(report, suffix).read_text(encoding="utf-8").count("the needle") >= 1


@pytest.mark.parametrize("suffix", [".html", ".xml", ".md", ".json"])
def test_an_empty_run_says_inconclusive(build, saved, suffix):
    assert "inconclusive" in saved(build(), suffix).read_text(encoding="utf-8")


@pytest.mark.parametrize("suffix", [".html", ".xml", ".md", ".csv", ".json"])
def test_no_control_character_reaches_a_file(awkward, saved, suffix):
    text = saved(awkward, suffix).read_text(encoding="utf-8")
    assert not set(text) & set("\x1b\x00\u202e")
    assert "\\ud800" in text


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_huge_texts_keep_the_file_small(build, saved, suffix):
    huge = "<" * 200_000
    report = build(*[Score(0.0, huge)] * 120, query=huge, response=huge, context=huge)
    path = saved(report, suffix)
    assert path.stat().st_size < {".html": 10_000_000, ".md": 65_536}[suffix]
    assert "items are left out" in path.read_text(encoding="utf-8")
