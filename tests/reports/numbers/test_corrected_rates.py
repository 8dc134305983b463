import csv
import json
import random
from statistics import fmean

import pytest
from attrs import evolve
from click.testing import CliRunner
from pytest import approx

from evalnest import InputError, Item, Score, UsageError, erase, evaluate_sync, load_report
from evalnest.api.calibration import calibrate_sync
from evalnest.api.run_calibration import calibrate_run, corrected_rates
from evalnest.api.stored import stored_items
from evalnest.cli import main
from evalnest.journal import Label, add_label, load_labels
from evalnest.reports import Report
from evalnest.stats.correction import corrected_rate
from evalnest.stats.intervals import wilson

ITEMS, SAMPLE = range(200), random.Random(1).sample(range(200), 60)


def is_good(number):
    return number % 10 < 3


def lenient(item):
    """Passes half of the items, where people pass 30%."""
    return [0.95, 0.9, 0.85, 0.75, 0.7, 0.2, 0.2, 0.1, 0.1, 0.1][int(item.id) % 10]


def simulate(population, labels, size, trials=1000):
    """The intervals' coverage, and their mean width over that of the labels alone."""
    draw, truth = random.Random(0), fmean(label for _, label in population)
    covered = width = plain = 0
    for _ in range(trials):
        run = draw.choices(population, k=size)
        low, high = corrected_rate(run[:labels], [score for score, _ in run[labels:]]).interval
        alone = wilson(fmean(label for _, label in run[:labels]), labels)
        covered, width, plain = (
            covered + (low <= truth <= high),
            width + high - low,
            plain + alone[1] - alone[0],
        )
    return covered / trials, width / plain


@pytest.mark.parametrize("labels", [25, 50, 100])
@pytest.mark.parametrize("judge", ["gpt4", "t5", "gpt35"])
def test_the_interval_covers_wice_and_a_good_judge_narrows_it(data, judge, labels):
    with open(data / "labels" / "wice-scores.csv", newline="") as file:
        rows = [(float(row[judge]), row["supported"] == "1") for row in csv.DictReader(file)]
    coverage, width = simulate(rows, labels, 400)
    assert coverage >= 0.93
    assert width < (1.01 if judge == "gpt35" else 1)


def test_a_judge_that_is_seldom_wrong_is_not_taken_for_perfect():
    population = [(1.0, True)] * 46 + [(0.0, False)] * 46 + [(1.0, False)] * 8
    assert simulate(population, 25, 400)[0] >= 0.93


def test_the_estimate_is_the_labels_mean_moved_along_their_slope():
    labelled = [(1.0, True)] * 8 + [(1.0, False)] * 2 + [(0.0, False)] * 10
    # The judge passes 20% of the run, and people agree with 80% of its passes.
    assert corrected_rate(labelled, [1.0] * 10 + [0.0] * 70).value == approx(0.16)


@pytest.mark.parametrize(
    "scores", [[None] * 4, [0.5] * 4, [0, 0, 0, 1]], ids=["lost", "constant", "backwards"]
)
def test_useless_scores_leave_the_labels_alone(scores):
    found = corrected_rate(list(zip(scores, [True, True, True, False], strict=True)), scores * 9)
    assert (found.value, found.interval) == (0.75, wilson(0.75, 4))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate_sync([Item(id=str(number), response="x") for number in ITEMS], [lenient], journal="run")
    return "run"


def label(run, numbers=SAMPLE, **how):
    for number in numbers:
        add_label(run, number, is_good(number), **how)


def calibrate(line):
    result = CliRunner().invoke(main, ["calibrate", *line.split()], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in line and result.stdout else result.output


def write_labels(*rows, head="id,label"):
    with open("labels.csv", "w", encoding="utf-8-sig") as file:
        print(head, *rows, sep="\n", file=file)


def test_the_random_queue_corrects_a_stored_run(run):
    label(run, origin="queue")
    summary = calibrate("run --json")
    low, high = summary["corrected_rate_interval"]
    assert low < 0.3 < high < 0.5 and summary["corrected_rate"] == approx(0.3, abs=0.06)
    assert (summary["metric"], summary["measured"], summary["unlabelled"]) == ("lenient", 60, 140)
    assert corrected_rates(run)["overall"].value == summary["corrected_rate"]
    assert "Corrected rate: people would pass" in calibrate("run -m lenient")


def test_erasing_failures_does_not_move_a_corrected_rate(run):
    label(run, origin="queue")
    before = corrected_rates(run)
    assert erase(run, where=lambda item: int(item.id) not in SAMPLE and lenient(item) < 0.5) > 50
    assert corrected_rates(run) == before


def test_erasing_items_of_the_random_queue_does_not_move_a_corrected_rate(run):
    label(run, origin="queue", note="Ann's address")
    before, bad = corrected_rates(run), sum(not is_good(number) for number in SAMPLE)
    erase(run, where=lambda item: not is_good(int(item.id)))
    assert corrected_rates(run) == before
    found = calibrate_run(run)
    assert (found.corrected, found.erased_labels, found.measured) == (before["overall"], bad, 60 - bad)
    kept = [each for each in load_labels(run) if not each.good]
    assert len(kept) == bad and all(each.item.startswith("erased-") and not each.note for each in kept)


def is_overrated(number):
    """Without these, people pass 3 of 8 items."""
    return number % 10 in (3, 4)


def rate_of_the_rest():
    """As if the run had never held the overrated items."""
    scores = {number: lenient(Item(id=number)) for number in ITEMS if not is_overrated(number)}
    pairs = [(scores.pop(number), is_good(number)) for number in SAMPLE if not is_overrated(number)]
    rate = corrected_rate(pairs, list(scores.values()))
    assert rate.interval[0] < 3 / 8 < rate.interval[1]
    return approx(rate.value)


@pytest.mark.parametrize("early", [0, 20])
def test_the_queues_labels_after_an_erasure_speak_only_for_the_items_that_remain(run, early):
    label(run, SAMPLE[:early], origin="queue")
    erase(run, where=lambda item: is_overrated(int(item.id)))
    remaining = [number for number in SAMPLE if not is_overrated(number)]
    label(run, [number for number in remaining if number not in SAMPLE[:early]], origin="queue")
    rate = corrected_rates(run)["overall"]
    assert (rate.items, rate.erased, rate.labels) == (160, 40, len(remaining))
    assert rate.value == rate_of_the_rest() and calibrate_run(run).corrected == rate
    assert "It leaves out 40 erased items" in calibrate("run")


def test_items_that_were_erased_before_a_run_scored_them_are_left_out(run):
    erase(run, where=lambda item: is_overrated(int(item.id)))
    evaluate_sync(stored_items(run), [lenient], journal="again")
    label("again", [number for number in SAMPLE if not is_overrated(number)], origin="queue")
    erase("again", where=lambda item: item.id == "0")
    assert corrected_rates("again")["overall"].items == 159


@pytest.mark.parametrize("drawn_before", [True, False])
def test_given_labels_speak_only_for_the_items_that_remain(run, drawn_before):
    write_labels(*[f"{n},{is_good(n)}" for n in SAMPLE if drawn_before or not is_overrated(n)])
    erase(run, where=lambda item: is_overrated(int(item.id)))
    summary = calibrate("run --labels labels.csv --random-sample --json")
    assert summary["corrected_rate"] == rate_of_the_rest()
    assert (summary["corrected_rate_items"], summary["corrected_rate_erased"]) == (160, 40)
    assert (summary["items"], summary["verdict"]) == (200, "inconclusive")


@pytest.mark.parametrize("options", ["--random-sample", "-m non_empty"])
def test_a_mistyped_id_is_named_among_those_of_erased_items_and_moves_nothing(run, options):
    erase(run, where=lambda item: is_overrated(int(item.id)))
    rows, line = [f"{n},{is_good(n)}" for n in SAMPLE], f"run --labels labels.csv {options}"
    write_labels(*rows)
    before = calibrate(f"{line} --json")
    assert before["unmatched_ids"] == [str(number) for number in SAMPLE if is_overrated(number)]
    write_labels(*rows, "x9,no")
    assert calibrate(f"{line} --json") == before | {"unmatched_ids": [*before["unmatched_ids"], "x9"]}
    assert "x9" in calibrate(line)


def test_the_queues_labels_do_not_speak_for_items_that_share_an_id(run):
    twins = [Item(id="3", response="x")] * 100
    others = [Item(id=str(number), response="x") for number in range(10, 200)]
    evaluate_sync([*others, *twins], [lenient], journal="twins")
    label("twins", [number for number in SAMPLE if number >= 10], origin="queue")
    rate = corrected_rates("twins")["overall"]
    assert rate.items == 190 and rate.value == approx(0.3, abs=0.06)


def test_erased_items_excuse_no_more_labels_than_there_are_of_them(run):
    write_labels("1,yes", "2,yes", "x9,no")
    erase(run, where=lambda item: item.id == "1")
    assert "no item has the id of 2 of the labels" in calibrate("run --labels labels.csv")


@pytest.mark.parametrize("origin", ["viewer", "api"])
def test_chosen_labels_never_give_or_move_a_corrected_rate(run, origin):
    label(run, range(0, 200, 10), origin=origin)
    assert "corrected_rate" not in calibrate("run --json") and corrected_rates(run) == {}
    assert "already say" in calibrate("run --random-sample")
    label(run, origin="queue")
    before = calibrate_run(run).corrected
    for number in range(20):
        add_label(run, number, True, origin=origin)
    assert calibrate_run(run).corrected == before and before.labels == 60


def test_a_sample_in_which_all_is_bad_gives_a_rate(run):
    for number in SAMPLE:
        add_label(run, number, False, origin="queue")
    found = calibrate_run(run)
    assert found.corrected.value == 0 and found.auc.value is None


def test_end_users_ratings_are_not_labels(run):
    label(run, origin="user")
    with pytest.raises(InputError, match="has no labels"):
        calibrate_run(run)


def test_a_file_of_labels_is_joined_by_id(run):
    write_labels(*[f"{number},{'yes' if is_good(number) else 'no'}" for number in SAMPLE], "7,")
    assert "corrected_rate" not in calibrate("run --labels labels.csv --json")
    from_file = calibrate("run --labels labels.csv --random-sample --json")
    label(run, origin="queue")
    assert from_file["corrected_rate_interval"] == calibrate("run --json")["corrected_rate_interval"]


def test_a_run_that_is_labelled_whole_needs_no_correction(run):
    labels = {number: is_good(number) for number in ITEMS}
    assert calibrate_run(run, labels=labels, random_sample=True).corrected is None


@pytest.mark.parametrize(
    ("head", "rows", "message"),
    [
        ("id,label", ["1,yes", "x9,no"], "no item has the id of 1 of the labels, such as 'x9'"),
        ("id,label", ["1,yes", "1,no"], "labels.csv:3: '1' has two different labels"),
        ("note,label", ["a,yes"], "labels.csv:2: the row has no id"),
        ("id,verdict", ["1,yes"], "name the labels' column with --label"),
    ],
)
def test_labels_that_cannot_be_joined_are_refused(run, head, rows, message):
    write_labels(*rows, head=head)
    assert message in calibrate("run --labels labels.csv --random-sample")


def test_each_metric_is_corrected_by_its_own_labels_over_the_items_that_it_applies_to(tmp_path):
    def halfway(item):
        return lenient(item) if int(item.id) < 100 else Score.not_applicable("late")

    evaluate_sync([Item(id=str(n), response="x") for n in ITEMS], [lenient, halfway], journal=tmp_path)
    label(tmp_path, origin="queue", metric="halfway")
    ((key, rate),) = corrected_rates(tmp_path).items()
    assert (key, rate.items, rate.labels) == ("local:halfway", 100, sum(n < 100 for n in SAMPLE))
    assert calibrate_run(tmp_path, "halfway").corrected == rate
    with pytest.raises(InputError, match="labels are for halfway"):
        calibrate_run(tmp_path, "lenient")
    with pytest.raises(UsageError, match="name one of local:lenient, local:halfway"):
        calibrate_run(tmp_path, "other")


def test_labels_do_not_speak_for_items_that_came_after_them(run):
    stored = load_report(run)
    report = Report([evolve(each, time=int(each.id)) for each in stored.items], stored.sources, stored.info)

    def rate(early, late):
        drawn = [(n, 99.5) for n in early] + [(n, 300) for n in late]
        found = corrected_rates(
            report, [Label(str(n), is_good(n), None, "", "queue", None, at) for n, at in drawn]
        )
        return found["overall"].items, found["overall"].labels

    assert rate(range(30), [50, 150]) == (100, 31)
    assert rate(range(5), range(90, 130)) == (200, 40)


def test_a_recorded_column_is_corrected_only_when_the_sample_is_declared_random():
    items = [Item(id=str(n), metadata={"good": is_good(n) if n in SAMPLE else None}) for n in ITEMS]
    items = [evolve(i, metadata={**i.metadata, "score": lenient(i), "harm": -lenient(i)}) for i in items]
    assert calibrate_sync(items, "score", label="good").corrected is None
    found = calibrate_sync(items, "score", label="good", random_sample=True).corrected
    assert found.effective_labels > 60
    assert (
        found
        == calibrate_sync(items, "harm", label="good", random_sample=True, higher_is_better=False).corrected
    )
    with pytest.raises(UsageError, match="recorded score for every item"):
        calibrate_sync(items, lenient, label="good", random_sample=True)


@pytest.mark.parametrize("scores", ["-m lenient", "--score score"])
def test_labels_in_metadata_speak_only_for_the_items_that_remain(run, scores):
    items = [Item(id=str(n), metadata={"good": is_good(n) if n in SAMPLE else None}) for n in ITEMS]
    items = [evolve(i, metadata={**i.metadata, "score": lenient(i)}) for i in items]
    evaluate_sync(items, [lenient], journal="own")
    erase("own", where=lambda item: is_overrated(int(item.id)))
    summary = calibrate(f"own {scores} --label good --random-sample --json")
    assert summary["corrected_rate"] == rate_of_the_rest()
    assert (summary["corrected_rate_items"], summary["corrected_rate_erased"]) == (160, 40)
