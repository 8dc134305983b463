import csv
import json
import random

import pytest
from pytest import approx
from scipy import stats

from evalnest import Source
from evalnest.api.calibration import calibrate, calibrate_sync
from evalnest.model import InputError, Item, Score, UsageError


def items(scores, labels):
    pairs = enumerate(zip(scores, labels, strict=True))
    return [Item(id=f"i{n}", response="x", metadata={"score": s, "label": label}) for n, (s, label) in pairs]


def column(scores, labels, **options):
    return calibrate_sync(items(scores, labels), "score", label="label", **options)


@pytest.mark.parametrize(("judge", "published"), [("gpt4", 0.8024), ("gpt35", 0.5688), ("t5", 0.9126)])
def test_the_published_wice_aucs_are_reproduced(data, judge, published):
    with open(data / "labels" / "wice-scores.csv", newline="") as file:
        rows = [Item(id=row["id"], metadata=row) for row in csv.DictReader(file)]
    summary = calibrate_sync(rows, judge, label="supported").summary()
    assert summary["auc"] == approx(published, abs=5e-5)
    assert summary["auc_interval"][0] < published < summary["auc_interval"][1]
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


def test_auc_spearman_and_accuracy_match_scipy_with_ties():
    draw = random.Random(6)
    grades = [draw.randint(1, 5) for _ in range(80)]
    scores = [round(grade + draw.gauss(0, 1.5)) * 10 for grade in grades]
    found = column(scores, grades, positive=4, threshold=40)
    good, bad = (
        [s for s, grade in zip(scores, grades, strict=True) if (grade >= 4) == side] for side in (1, 0)
    )
    assert found.auc.value == approx(stats.mannwhitneyu(good, bad).statistic / len(good) / len(bad))
    assert found.spearman.value == approx(stats.spearmanr(scores, grades).statistic)
    right = sum(score >= 40 for score in good) + sum(score < 40 for score in bad)
    assert found.accuracy.interval == approx(tuple(stats.binomtest(right, 80).proportion_ci(method="wilson")))


def test_kappa_and_judge_quality_follow_from_the_confusion_table():
    found = column([1] * 25 + [0] * 25, [1] * 20 + [0] * 5 + [1] * 10 + [0] * 15)
    assert found.summary()["confusion"] == {
        "true_pass": 20,
        "false_pass": 5,
        "false_fail": 10,
        "true_fail": 15,
    }
    assert (found.accuracy.value, found.kappa.value, found.quality.value) == approx((0.7, 0.4, 0.55))
    with pytest.raises(AssertionError, match=r"overall: 0.550, needs 0.75\s+kappa: 0.400, needs 0.6"):
        found.assert_passed()


def test_intervals_cover_the_truth():
    draw = random.Random(8)
    hit_rate = stats.norm.cdf(0.75)
    truths = {"accuracy": hit_rate, "kappa": 2 * hit_rate - 1, "auc": stats.norm.cdf(1.5 / 2**0.5)}
    truths["spearman"] = 3**0.5 * (truths["auc"] - 0.5)
    covered = dict.fromkeys(truths, 0)
    for _ in range(150):
        labels = [draw.random() < 0.5 for _ in range(50)]
        found = column([draw.gauss(1.5 * label, 1) for label in labels], labels, threshold=0.75)
        for name, truth in truths.items():
            low, high = getattr(found, name).interval
            covered[name] += low <= truth <= high
    assert min(covered.values()) >= 138


def test_repetitions_of_a_case_do_not_narrow_the_intervals():
    rows = [(str(n), n / 20, n % 4 != 0 if n > 9 else n % 4 == 0) for n in range(20)]
    once, often = (
        calibrate_sync([Item(case=c, metadata={"s": s, "y": y}) for c, s, y in rows * times], "s", label="y")
        for times in (1, 10)
    )
    for name in ("accuracy", "kappa", "auc", "spearman"):
        assert getattr(often, name).interval == approx(getattr(once, name).interval, abs=0.03)


def test_unknown_scores_are_counted_and_never_read_as_zero():
    found = column(["0.9", "0.1", "", "NaN", "error", None, "1"], [1, 0, 1, 1, 1, 1, " "])
    assert (found.measured, found.unknown, found.unlabelled) == (2, 4, 1)
    assert (found.accuracy.value, found.auc.value, found.disagreements) == (1, 1, [])
    assert found.verdict == "inconclusive"


def test_a_foreign_scale_gets_ranks_and_a_best_threshold_but_no_guessed_pass_mark():
    found = column([7, 6, 3, 0, 1, 5], [0, 0, 1, 1, 1, 0], higher_is_better=False)
    assert (found.auc.value, found.best_threshold.value, found.best_threshold.kappa) == (1, 3, 1)
    assert (found.accuracy.value, found.verdict) == (None, "inconclusive")
    assert column([7, 6, 3, 0], [0, 0, 1, 1], higher_is_better=False, threshold=3).verdict == "pass"


def test_the_worst_disagreements_come_first():
    found = column([0.6, 0.0, 0.9, 1.0, 0.2], [1, 1, 0, 1, 0])
    assert [rating.id for rating in found.disagreements] == ["i1", "i2", "i0"]


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([True, True, False, False], None),
        (["1", "1.0", "0", " 0 "], None),
        (["Yes", "TRUE", "no", "Fail"], None),
        (["Fully attributable", "fully  attributable ", "Generic", "Not fully"], "Fully Attributable"),
        (["good", "great", "bad", "awful"], ["good", "great"]),
        (["5", "4", "3", "1"], "4"),
        ([0, 0, 1, 1], 0),
    ],
)
def test_labels_are_read_as_people_write_them(labels, positive):
    assert column([1, 0.9, 0.2, 0], labels, positive=positive).accuracy.value == 1


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["good", "bad", "bad"], {}, "the labels are bad, good; name the positive one"),
        ([1, 3, 5], {}, "lowest positive"),
        (["good", "bad", "bad"], {"positive": "god"}, "no item has"),
        ([1, 3, 5], {"positive": 6}, "one side"),
        ([1, 5, "four"], {"positive": 4}, "'four' is no number"),
        (["", " ", "N/A"], {}, "no item has a label"),
        ([None] * 3, {}, "no item has a value at 'label'; the first item's columns are score, label"),
    ],
)
def test_unclear_labels_are_a_clear_error(labels, options, message):
    with pytest.raises((UsageError, InputError), match=message):
        column([1, 0, 0], labels, **options)


def test_labels_that_are_all_alike_prove_nothing():
    found = column([1, 0.9], [1, 1])
    assert (found.accuracy.value, found.kappa.value, found.auc.value) == (1, None, None)
    assert found.verdict == "inconclusive"


def test_drift_from_a_baseline_lowers_judge_quality_and_warns():
    baseline = column([1, 0.9, 0.1], [1, 1, 0])
    quality = column([1, 0.7, 0.1], [1, 1, 0], baseline=baseline).quality
    assert (quality.value, quality.verdict, quality.warnings) == (approx(0.96), "pass", ("drift failed",))


def judge(item):
    if item.metadata["score"] is None:
        raise ConnectionError("the judge is down")
    return Score(item.metadata["score"], "because")


async def test_a_metric_is_run_on_the_labelled_items_only():
    found = await calibrate(items([0.9, 0.8, 0.1, None, None], [1, 0, 0, 1, ""]), judge, label="label")
    assert (found.name, found.measured, found.unknown, found.unlabelled) == ("judge", 3, 1, 1)
    assert found.summary()["disagreements"] == [{"id": "i1", "label": "0", "score": 0.8, "reason": "because"}]
    assert "the judge is down" in found.summary()["first_unknown"]


def test_a_metric_can_be_tried_at_another_threshold():
    rows = items([0.9, 0.8, 0.1], [1, 0, 0])
    found = calibrate_sync(rows, judge, label=lambda item: item.metadata["label"], threshold=0.85)
    assert (found.accuracy.value, found.verdict) == (1, "pass")


def test_an_unreadable_record_keeps_a_calibration_from_passing():
    rows = [*items([1, 0] * 5, [1, 0] * 5), Item(unreadable="line 11: broken JSON")]
    found = calibrate_sync(rows, "score", label="label")
    assert (found.verdict, found.unlabelled, found.summary()["items"]) == ("inconclusive", 0, 11)
    with pytest.raises(AssertionError, match="1 of the records could not be read"):
        found.assert_passed()


def test_misuse_is_refused_before_a_judge_is_paid():
    paid, rows = [], items([1, 0], [1, 0])
    other = calibrate_sync([Item(id="other", metadata={"s": 1, "label": 1})], "s", label="label")
    with pytest.raises(UsageError, match="shares no item id"):
        calibrate_sync(rows, lambda item: paid.append(item), label="label", baseline=other)
    with pytest.raises(UsageError, match="takes one metric"):
        calibrate_sync(rows, Source("two", [lambda item: paid.append(item), lambda item: 1]), label="label")
    assert not paid
