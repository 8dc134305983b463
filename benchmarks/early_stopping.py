"""How soon a run of 1,000 cases stops, and how often its verdict differs from the whole run's.

    python benchmarks/early_stopping.py [TRIALS] [WORDS OF THE ROWS TO RUN]

The promise holds for any one set of results, over the random order. So each set of made-up results is built
and judged whole once, and then fed to the real stopping rule in many seeded orders. The last rows go
through `evaluate` on a virtual clock, which is slow, so they have a tenth of the trials.
"""

import functools
import random
import statistics
import sys

import trio
from trio.testing import MockClock

from evalnest import Gate, Item, ItemResult, Report, Score, compare, evaluate, metrics
from evalnest.analysis.comparison import ComparisonOptions
from evalnest.analysis.early_stopping import StoppingRule
from evalnest.analysis.pairing import RunByCase
from evalnest.analysis.sequential import FinishedCase, regression_tests
from evalnest.model import Outcome, SourceResult
from evalnest.model.results import conclude
from harness.tables import header, row

CASES, SETS = 1000, 12
IN_FLIGHT = 7
"""At the default concurrency, the others that are running when one case settles the verdict."""
SOURCES = {"s": SourceResult(name="s", metrics={"s:m": ""})}


@functools.cache
def result(case: int, value: float | None) -> ItemResult:
    score = Score.not_measured("lost", name="m") if value is None else Score(value, name="m")
    item = Item(id=case, case=case, response="r", tags=["odd" if case % 2 else "even"])
    return conclude(item, {"s": Outcome({"s:m": score})})


def run(dice, rate, *, repetitions=1, lost=0.0, graded=False):
    """Results with exactly `rate` in each tag. Repetitions mostly agree, as they do for real agents."""
    half = CASES // 2
    failing = {2 * n + odd for odd in (0, 1) for n in dice.sample(range(half), round(half * (1 - rate)))}
    cases = []
    for case in range(CASES):
        passes = [case not in failing] * repetitions
        passes[1:] = [each if dice.random() < 0.7 else dice.random() < rate for each in passes[1:]]
        values = [0.95 if each else 0.45 for each in passes] if graded else list(map(float, passes))
        results = [result(case, None if dice.random() < lost else value) for value in values]
        cases.append(FinishedCase(results, results[0].item.tags))
    return cases


def report(cases, gate=None):
    return Report([each for case in cases for each in case.results], SOURCES, gate=gate)


def trials(dice, orders, rate, gate, base_rate=None, **shape):
    """For each order, the cases that ran, and whether the early verdict differs from the whole run's."""
    cases = run(dice, rate, **shape)
    tags, runs = [case.tags for case in cases], len(cases[0].results)
    if base_rate is None:
        baseline, whole = None, report(cases, gate).verdict
    else:
        baseline = RunByCase(report(run(dice, base_rate, **shape)), "the baseline", ())
        whole = compare(baseline.stats, report(cases)).verdict
    for _ in range(orders):
        dice.shuffle(cases)
        regressions = baseline and regression_tests(baseline, ComparisonOptions(), ["s:m"], CASES, runs)
        rule = StoppingRule(gate, SOURCES, tags, runs, regressions=regressions)
        stops = ((count, stop[0]) for count, case in enumerate(cases, 1) if (stop := rule.add(case)))
        count, verdict = next(stops, (CASES, whole))
        yield min(count + IN_FLIGHT, CASES), verdict is not whole


async def live_trial(seed, rate, slowdown):
    """Through `evaluate`, on sorted cases. Calls take varied times, and failures `slowdown` times as long."""
    dice = random.Random(seed)

    async def agent(query):
        await trio.sleep(dice.lognormvariate(0, 0.5) * (1 if query == "ok" else slowdown))
        return query

    cases = ["ok" if number < round(rate * CASES) else "no" for number in range(CASES)]
    options = {"agent": agent, "gate": NINETY, "stop_early": True, "seed": seed}
    early = await evaluate(cases, [metrics.contains("ok")], **options)
    return len(early.items), early.verdict != ("pass" if rate >= 0.9 else "fail")


NINETY, NEAR = Gate(min_pass_rate=0.9), (0.89, 0.90, 0.91)
SCENARIOS = {
    "Pass rate 0.9, agent at 0.97": ((0.97,), NINETY, {}),
    "Pass rate 0.9, agent at 0.75": ((0.75,), NINETY, {}),
    "Baseline at 0.9, agent at 0.75": ((0.75,), None, {"base_rate": 0.9}),
    "Baseline at 0.7, agent at 0.55": ((0.55,), None, {"base_rate": 0.7}),
    "Pass rate 0.9, agent at 0.89": ((0.89,), NINETY, {}),
    "Pass rate 0.9, agent at 0.90": ((0.90,), NINETY, {}),
    "Pass rate 0.9, agent at 0.91": ((0.91,), NINETY, {}),
    "Those three agents, with 3 repetitions": (NEAR, NINETY, {"repetitions": 3}),
    "Those three, with 1% of scores lost": (NEAR, NINETY, {"lost": 0.01}),
    "Those three, with the limit on a metric": (NEAR, Gate(metrics={"m": NINETY}), {}),
    "Those three, with the limit on a mean": (NEAR, Gate(min_mean=0.9), {"graded": True}),
    "Those three, with the limit on each of two tags": (NEAR, Gate(min_pass_rate=0.9, each_tag=True), {}),
    "Those three, against a baseline at 0.92": (NEAR, None, {"base_rate": 0.92}),
}
LIVE = {
    "Live, agent at 0.97": (0.97, 1),
    "Live, agent at 0.75": (0.75, 1),
    "Live, agent at 0.97, failures 10 times slower": (0.97, 10),
    "Live, agent at 0.75, failures 10 times slower": (0.75, 10),
}


def main(count="1200", words=""):
    header("Gate and agent", "Trials", "Median cases", "Verdicts that differ")
    for title, (rates, gate, shape) in SCENARIOS.items():
        if words in title:
            dice, orders = random.Random(title), int(count) // SETS
            agents = [rates[number % len(rates)] for number in range(SETS)]
            show(title, [each for rate in agents for each in trials(dice, orders, rate, gate, **shape)])
    for title, (rate, slowdown) in LIVE.items():
        if words in title:
            runs = [(seed, rate, slowdown) for seed in range(int(count) // 10)]
            show(title, [trio.run(live_trial, *each, clock=MockClock(autojump_threshold=0)) for each in runs])


def show(title, found):
    counts, wrong = zip(*found, strict=True)
    row(title, f"{len(found):,}", f"{statistics.median(counts):,.0f}", f"{statistics.mean(wrong):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
