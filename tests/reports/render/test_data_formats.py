import csv
import json
from pathlib import Path

import pytest
from junitparser import Error, Failure, JUnitXml

from evalnest import Gate, InputError, Item, Score, compare, evaluate_sync, metrics
from evalnest.model import Evidence, RunInfo, Telemetry, ToolCall, Usage, UsageError, Verdict
from evalnest.model.results import EarlyStop
from evalnest.reports import Report, Tally
from evalnest.reports.loading import read_json


def cases(path):
    (suite,) = JUnitXml.fromfile(str(path))
    kinds = {case.name: [type(each) for each in case.result] for case in suite}
    found = [kind for each in kinds.values() for kind in each]
    assert (suite.tests, suite.failures, suite.errors) == (
        len(kinds),
        found.count(Failure),
        found.count(Error),
    )
    return kinds


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_junit_has_a_case_per_item_and_inconclusive_is_an_error(report, saved):
    path = saved(report, ".xml")
    assert cases(path) == {
        "oslo-1": [],
        "rome-1": [Error],
        "oslo-2": [Failure],
        "rome-2": [],
        "team": [Failure],
    }
    assert "local:tool_success: book failed: Error: sold out" in path.read_text(encoding="utf-8")


def test_junit_is_never_green_for_a_run_that_did_not_pass(build, saved):
    assert cases(saved(build(), ".xml")) == {"gate": [Error]}
    assert cases(saved(build(1.0, info=RunInfo(complete=False)), ".xml")) == {"i0": [], "gate": [Error]}
    assert cases(saved(build(0.8, gate=Gate(min_mean=0.9)), ".xml")) == {"i0": [], "gate": [Failure]}


def test_junit_stays_well_formed_whatever_the_text(awkward, saved):
    name = next(iter(cases(saved(awkward, ".xml"))))
    assert "<script>" in name
    assert r"\x1b[31m\x00" in name


def test_csv_has_every_score_and_no_number_for_an_unknown(report, saved):
    found = {(r["item"], r["agent"], r["metric"], r["part"]): r for r in rows(saved(report, ".csv"))}
    assert len(found) == 5 * 4 + 2
    assert found["team", "booker", "local:tool_success", ""]["value"] == "0.5"
    partial = found["rome-1", "", "judged:quality", ""]
    assert (partial["value"], partial["low"], partial["high"]) == ("", "0.54", "0.94")
    assert found["rome-1", "", "judged:quality", "tone"]["state"] == "skipped"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "＝1"])
def test_csv_holds_no_formula(build, saved, text):
    (row,) = rows(saved(build(Score(0.0, text), case=text), ".csv"))
    assert row["reason"] == row["case"] == f"'{text}"


def test_csv_keeps_an_item_that_has_no_score(awkward, saved):
    assert [row["item_verdict"] for row in rows(saved(awkward, ".csv"))] == ["fail", "pass", "fail"]


@pytest.mark.parametrize("name", ["report", "awkward"])
def test_json_loads_back_whole(request, saved, name):
    report = request.getfixturevalue(name)
    path = saved(report, ".json")
    loaded = read_json(path)
    assert (loaded.items, loaded.sources) == (report.items, report.sources)
    assert (loaded.info, loaded.gate) == (report.info, report.gate)
    assert loaded.summary() == report.summary() == json.loads(path.read_bytes())["summary"]


def test_a_stored_version_1_file_still_loads(report):
    loaded = read_json(Path(__file__).with_name("report-v1.json"))
    assert (loaded.items, loaded.gate, loaded.info) == (report.items, report.gate, report.info)
    assert (loaded.verdict, loaded.overall.passed, loaded.overall.unknown) == ("fail", 2, 1)


def test_json_is_standard_even_with_nan_in_metadata(build, saved):
    path = saved(build(1.0, metadata={"x": float("nan")}), ".json")
    assert (
        json.loads(path.read_bytes(), parse_constant=pytest.fail)["items"][0]["item"]["metadata"]["x"]
        == "NaN"
    )


def test_json_that_lacks_items_cannot_load_as_a_pass(build, saved):
    whole = build(0.0, 1.0)
    assert read_json(saved(Report(whole.items[1:], {}, tally=Tally(whole.items)), ".json")).verdict != "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3.*reads up to 2"),
        (lambda text: text[:-40], "not valid JSON"),
        (lambda text: "[]", "not an evalnest report"),
        (lambda text: text.replace('"verdict":"pass"', '"verdict":"maybe"'), "damaged.*maybe"),
    ],
)
def test_a_bad_json_file_is_refused_by_name(report, saved, change, message):
    path = saved(report, ".json")
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=rf"report\.json.*{message}"):
        read_json(path)


def test_a_comparison_as_json_is_its_summary(report, saved):
    comparison = compare(report, report)
    assert json.loads(saved(comparison, ".json").read_bytes())["summary"] == comparison.summary()


def test_a_huge_reason_leaves_csv_and_junit_readable(build, saved):
    report = build(Score(0.0, "=start " + "y " * 6_000_000 + "end"))
    (row,) = rows(saved(report, ".csv"))
    assert row["reason"].startswith("'=start") and row["reason"].endswith("end")
    assert len(row["reason"]) < 32_767
    assert cases(saved(report, ".xml")) == {"i0": [Failure]}


def test_values_in_place_of_text_break_no_page_or_comparison(build, saved):
    score = Score(0.0, evidence=(Evidence("seen", {"seat": 1}),))
    report = build(score, expected_output={"seat": 2}, tool_calls=[ToolCall("book", result={"seat": 1})])
    assert "seat" in saved(report, ".html").read_text(encoding="utf-8")
    assert compare(report, report).warnings == ()


def test_junit_names_are_unique_so_that_no_failure_hides(build, saved):
    items = [*build(1.0).items, *build(0.0).items, *build(0.0).items]
    assert cases(saved(Report(items, {}), ".xml")) == {"i0": [], "i0 (2)": [Failure], "i0 (3)": [Failure]}


def test_junit_stays_under_gitlabs_limit_with_every_failure(build, saved):
    path = saved(build(*[Score(0.0, "<" * 20_000)] * 500), ".xml")
    assert path.stat().st_size < 30_000_000
    assert list(cases(path).values()) == [[Failure]] * 500


def test_the_csv_has_the_columns_and_values_of_rows(build, saved):
    report = build(
        0.5, metadata={"user": {"tier": "=gold"}}, telemetry=Telemetry(latency=1.5, usage=Usage(9, 1, 0.25))
    )
    (row,), (written,) = report.rows(), rows(saved(report, ".csv"))
    assert [row[name] for name in ("query", "response", "cost", "latency")] == ["q", "r", 0.25, 1.5]
    assert written == {name: "" if value is None else str(value) for name, value in row.items()} | {
        "metadata.user.tier": "'=gold"
    }
    assert [(each["item"], each["local:m"]) for each in report.rows(wide=True)] == [("i0", 0.5)]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("wide", [False, True])
def test_data_frames_take_rows_whose_values_come_late_or_change_type(build, library, wide):
    early = build(*[1.0] * 150, metadata={"n": 1, "mixed": 1, "big": 1})
    odd = {"n": 1.5, "mixed": "x", "big": 10**30, "flag": True, "list": [1, "\ud800"]}
    late = build(0.0, metadata=odd, error="boom", telemetry=Telemetry(usage=Usage(9, 1, 0.25)))
    frame = pytest.importorskip(library).DataFrame(Report(early.items + late.items, {}).rows(wide=wide))
    last = [frame[name].to_list()[-1] for name in ("metadata.n", "metadata.mixed", "cost", "error")]
    assert last == [1.5, "x", 0.25, "boom"]


def test_slices_follow_a_path_into_the_metadata(build):
    parts = [build(1.0, 0.0, metadata={"user": {"tier": "gold"}}), build(1.0, metadata={"user": {"tier": 2}})]
    report = Report([item for part in (*parts, build(0.0)) for item in part.items], {})
    slices = report.slices("user.tier")
    assert {value: part.overall.pass_rate.value for value, part in slices.items()} == {
        "gold": 0.5,
        2: 1,
        None: 0,
    }
    assert [row["items"] for row in report.slices("metadata.user.tier").rows()] == [2, 1, 1]
    assert "gold" in slices._repr_html_()
    with pytest.raises(UsageError, match=r"no item has 'usr\.tier'.*are user"):
        report.slices("usr.tier")


@pytest.mark.parametrize("suffix", [".html", ".md", ".xml", ".json"])
def test_every_form_says_how_the_run_went(build, saved, suffix):
    info = RunInfo(
        parameters={"model": "small"},
        commit="abc1234def",
        retried=37,
        overrides=("another agent",),
        notes=("records were dropped by retention",),
        stopped_early=EarlyStop(812, 0.99, Verdict.PASS),
    )
    text = saved(build(1.0, info=info), suffix).read_text(encoding="utf-8")
    for part in (
        "small",
        "abc1234def",
        "37",
        "another agent",
        "dropped by retention",
        "812 cases left",
        "99%",
    ):
        assert part in text


def test_a_pass_against_a_baseline_raises_the_version_and_loads_back(saved):
    def run(**options):
        return evaluate_sync([Item(response="Hi"), Item(response="")], [metrics.non_empty()], **options)

    path = saved(run(baseline=(baseline := run())), ".json")
    assert baseline.verdict == "fail"  # as a reader of version 1 would find both
    assert (json.loads(path.read_bytes())["version"], read_json(path).verdict) == (2, "pass")


def test_gates_that_version_1_lacks_raise_the_version_and_load_back(build, saved):
    path = saved(build(0.0, tags=["a"], gate=Gate(min_pass_rate=0, tags={"a": Gate()})), ".json")
    assert (json.loads(path.read_bytes())["version"], read_json(path).verdict) == (2, "fail")
    assert json.loads(saved(build(1.0), ".json").read_bytes())["version"] == 1
