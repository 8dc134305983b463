"""How soon a run of 1,000 cases stops, and how often its verdict differs from the whole run's.

    python benchmarks/early_stopping.py [TRIALS]

It feeds made-up results to the stopping rule in a seeded random order. Up to 8 more cases are in flight.
"""

import functools
import random
import statistics
import sys

from evalnest import Gate, Item, ItemResult, Report, Score, compare
from evalnest.analysis.early_stopping import StoppingRule
from evalnest.model import Outcome, SourceResult
from evalnest.model.results import conclude
from harness.tables import header, row

CASES = 1000
SOURCES = {"s": SourceResult(name="s", metrics={"s:m": ""})}


@functools.cache
def result(case: int, value: float | None, tags: tuple[str, ...]) -> ItemResult:
    score = Score.not_measured("lost", name="m") if value is None else Score(value, name="m")
    return conclude(Item(id=case, case=case, response="r", tags=tags), {"s": Outcome({"s:m": score})})


def run(dice, rate, *, repetitions=1, lost=0.0, graded=False):
    """Each case's results. A case's repetitions mostly agree, as they do for real agents."""
    cases = []
    for case in range(CASES):
        usual, tags = dice.random() < rate, ("even",) if case % 2 == 0 else ()
        passes = [usual if dice.random() < 0.7 else dice.random() < rate for _ in range(repetitions)]
        values = [
            None if dice.random() < lost else 0.5 + (rate - 0.5) / rate * each if graded else each
            for each in passes
        ]
        cases.append([result(case, value and float(value), tags) for value in values])
    return cases


def report(cases, gate=None):
    return Report([each for case in cases for each in case], SOURCES, gate=gate)


def trial(dice, rate, gate, base_rate=None, **shape):
    """The cases that ran, and whether the early verdict differs from the whole run's."""
    cases = run(dice, rate, **shape)
    baseline = None if base_rate is None else report(run(dice, base_rate, **shape))
    dice.shuffle(cases)
    rule = StoppingRule(
        gate, SOURCES, [case[0].item.tags for case in cases], len(cases[0]), baseline=baseline
    )
    for count, case in enumerate(cases[:-1], 1):
        if settled := rule.add(case, case[0].item.tags):
            whole = (
                report(cases, gate).verdict if baseline is None else compare(baseline, report(cases)).verdict
            )
            return count, settled[0] is not whole
    return CASES, False


NINETY, NEAR = Gate(min_pass_rate=0.9), (0.89, 0.90, 0.91)
SCENARIOS = {
    "Pass rate 0.9, agent at 0.97": ((0.97,), NINETY, {}),
    "Pass rate 0.9, agent at 0.75": ((0.75,), NINETY, {}),
    "Baseline at 0.9, agent at 0.75": ((0.75,), None, {"base_rate": 0.9}),
    "Baseline at 0.7, agent at 0.55": ((0.55,), None, {"base_rate": 0.7}),
    "Pass rate 0.9, agents at 0.89, 0.90 and 0.91": (NEAR, NINETY, {}),
    "The same, with 3 repetitions": (NEAR, NINETY, {"repetitions": 3}),
    "The same, with 1% of scores lost": (NEAR, NINETY, {"lost": 0.01}),
    "The same, on a metric": (NEAR, Gate(metrics={"m": NINETY}), {}),
    "The same, on a mean": (NEAR, Gate(min_mean=0.9), {"graded": True}),
    "The same, on a tag": (NEAR, Gate(tags={"even": NINETY}), {}),
    "Baseline at 0.92, the same agents": (NEAR, None, {"base_rate": 0.92}),
}


def main(trials):
    header("Gate and agent", "Trials", "Median cases", "Verdicts that differ")
    for title, (rates, gate, shape) in SCENARIOS.items():
        dice = random.Random(title)
        counts, wrong = zip(
            *[trial(dice, rates[n % len(rates)], gate, **shape) for n in range(trials)], strict=True
        )
        row(title, str(trials), f"{statistics.median(counts):.0f}", f"{sum(wrong) / trials:.2%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600)
