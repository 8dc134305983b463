import math

import pytest

from evalnest import Item, UsageError, metrics


@pytest.mark.parametrize(
    ("metric", "response", "reference", "verdict"),
    [
        (metrics.contains("booked"), "BOOKED!", None, "pass"),
        (metrics.contains("booked", ignore_case=False), "BOOKED!", None, "fail"),
        (metrics.contains("a", "z"), "abc", None, "fail"),
        (metrics.contains(["a", "z"], any_of=True), "abc", None, "pass"),
        (metrics.contains("café"), "cafe\u0301 \ud800", None, "pass"),
        (metrics.contains(), "It is 42.", 42, "pass"),
        (metrics.contains(), "anything", " ", "not_applicable"),
        (metrics.contains("4", whole_words=True), "14, -4 or 4.5", None, "fail"),
        (metrics.contains(whole_words=True), "It is Paris, France", "Paris.", "pass"),
        (metrics.regex(r"\b[A-Z]{3}\d+"), "Code OSL12", None, "pass"),
        (metrics.regex("^x"), "yx", None, "fail"),
        (metrics.equals(), " Oslo\n", "Oslo", "pass"),
        (metrics.equals("oslo"), "Oslo", None, "fail"),
        (metrics.equals("STRASSE", ignore_case=True), "Straße", None, "pass"),
        (metrics.equals(), "", None, "not_applicable"),
        (metrics.non_empty(), " \n", None, "fail"),
        (metrics.non_empty(3), "ab", None, "fail"),
        (metrics.non_empty(), "0", None, "pass"),
        (metrics.token_f1(), "", "Oslo", "fail"),
        (metrics.token_f1(), "...", "...", "inconclusive"),
    ],
)
def test_text_metrics(metric, response, reference, verdict):
    assert metric(Item(response=response, expected_output=reference)).verdict == verdict
    assert metric(Item(expected_output="Oslo")).state == "not_measured"


def f1(response, reference):
    return metrics.token_f1()(Item(response=response, expected_output=reference)).value


@pytest.mark.parametrize(
    "text", ["กรุงเทพเป็นเมืองหลวง", "北京是中国的首都", "とうきょうタワー", "नमस्ते दुनिया", "ก"]
)
def test_identical_text_scores_one_in_any_script(text):
    item = Item(response=text, expected_output=text)
    assert [metric()(item).value for metric in (metrics.token_f1, metrics.equals, metrics.contains)] == [
        1
    ] * 3


def test_token_f1_counts_shared_words():
    assert f1("The cat, the dog.", "the cat sat") == pytest.approx(4 / 7)
    assert f1("中国的首都是北京", "北京是中国的首都") == 1
    assert f1("เมืองหลวงของประเทศไทยคือกรุงเทพ", "กรุงเทพเป็นเมืองหลวงของประเทศไทย") > 0.7
    assert f1("วันนี้อากาศร้อนมากเลยนะครับ", "กรุงเทพเป็นเมืองหลวงของประเทศไทย") < 0.2


def test_runaway_regex_is_skipped_instead_of_hanging():
    score = metrics.regex("^(a|aa)+$", timeout=0.01)(Item(response="a" * 80 + "!"))
    assert (score.state, score.verdict) == ("skipped", "inconclusive")


@pytest.mark.parametrize(
    ("given", "value"), [(0.8, 0.8), ("0.8", 0.8), (" TRUE ", 1), (False, 0), ("fail", 0), (0, 0), ("1", 1)]
)
def test_field_reads_numbers_and_flags_as_files_hold_them(given, value):
    score = metrics.field("info.runs.0.reward")(Item(metadata={"info": {"runs": [{"reward": given}]}}))
    assert (score.name, score.value) == ("reward", value)


@pytest.mark.parametrize("given", [3, -0.1, math.nan, "nan", "good", [1], 10**400])
def test_field_never_guesses_a_scale(given):
    assert metrics.field("x")(Item(metadata={"x": given})).state == "skipped"


@pytest.mark.parametrize("metadata", [{}, {"a": 1}, {"a": {"b": None}}, {"a.b": ""}])
def test_absent_field_is_not_measured(metadata):
    assert metrics.field("a.b")(Item(metadata=metadata)).state == "not_measured"


def test_declared_scale_has_a_direction():
    harm = metrics.field("harm", scale=(0, 7), higher_is_better=False)
    assert [harm(Item(metadata={"harm": given})).value for given in (0, 7, 1, True)] == [
        1,
        0,
        pytest.approx(6 / 7),
        0,
    ]
    assert metrics.field("a.stars", scale=(1, 5))(Item(metadata={"a.stars": "4"})).value == 0.75


@pytest.mark.parametrize(
    "build",
    [
        lambda: metrics.contains(""),
        lambda: metrics.regex("("),
        lambda: metrics.regex(""),
        lambda: metrics.field("a..b"),
        lambda: metrics.field("a", scale=(5, 1)),
    ],
)
def test_check_that_could_mean_nothing_is_refused(build):
    with pytest.raises(UsageError):
        build()
