"""How often `compare` and a gate fail a healthy agent, and how often they catch a worse one.

Run: python benchmarks/gate_simulation.py [TRIALS]
"""

import functools
import random
import sys
from collections import Counter

from evalnest import compare
from evalnest.model import Cause, Item, Outcome, Score, Verdict
from evalnest.model.results import conclude
from evalnest.reports import Gate, Report
from harness.tables import header, row

SCORES = Score(0.0), Score(1.0), Score.skipped(Cause.OUTAGE, "the judge is down")
BASELINE = 0.8
VERDICTS = (Verdict.PASS, Verdict.FAIL, Verdict.INCONCLUSIVE)
draw = random.Random(0)


@functools.cache
def result(case, scores):
    outcome = Outcome({f"judged:m{number}": SCORES[score] for number, score in enumerate(scores)})
    return conclude(Item(id=str(case), case=str(case)), {"judged": outcome})


def run(rates, *, repetitions=1, metrics=1, lost=0.0):
    """`rates` holds each case's chance to pass."""

    def scores(rate):
        return tuple([2 if draw.random() < lost else draw.random() < rate for _ in range(metrics)])

    return Report(
        [result(case, scores(rate)) for case, rate in enumerate(rates) for _ in range(repetitions)], {}
    )


def compared(drop=0.0, *, cases=200, variants=1, uneven=False, lost=0.0, **shape):
    """With `uneven`, some cases are far harder than others, as in real suites. The mean is the same."""

    def trial():
        rates = [draw.betavariate(0.8, 0.2) if uneven else BASELINE for _ in range(cases)]
        worse = [rate * (1 - drop / BASELINE) for rate in rates]
        return compare(
            run(rates, **shape), *[run(worse, lost=lost, **shape) for _ in range(variants)]
        ).verdict

    return trial


def three_cases_break(others):
    return lambda: compare(*[run([rate] * 3 + [others] * 47, repetitions=10) for rate in (1, 0)]).verdict


SCENARIOS = {
    "same agent, 200 cases": compared(),
    "same agent, 50 cases": compared(cases=50),
    "same agent, 10 cases": compared(cases=10),
    "same agent, 200 cases, 10 metrics": compared(metrics=10),
    "same agent, 50 cases, 2 repetitions": compared(cases=50, repetitions=2),
    "same agent, 50 uneven cases, 5 repetitions": compared(cases=50, repetitions=5, uneven=True),
    "same agent, 10 cases, 10 repetitions": compared(cases=10, repetitions=10),
    "same agent, 200 cases, five variants": compared(variants=4),
    "same agent, 50 cases, five variants": compared(cases=50, variants=4),
    "same agent, 50 uneven cases, 5 repetitions, five variants": compared(
        cases=50, repetitions=5, uneven=True, variants=4
    ),
    "15-point drop, 200 cases": compared(0.15),
    "15-point drop, 50 cases": compared(0.15, cases=50),
    "15-point drop, 50 uneven cases, 5 repetitions": compared(0.15, cases=50, repetitions=5, uneven=True),
    "3 of 50 cases go from 10 of 10 to 0, the others at 80%": three_cases_break(BASELINE),
    "same agent, 30% of judge calls lost": compared(lost=0.3),
    "Gate(min_pass_rate=0.75), 30% lost": lambda: (
        run([BASELINE] * 200, lost=0.3).check(Gate(min_pass_rate=0.75)).verdict
    ),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    header(f"Scenario, {trials:,} trials each", *VERDICTS)
    for name, trial in SCENARIOS.items():
        seen = Counter(trial() for _ in range(trials))
        row(name, *[f"{seen[verdict] / trials:.1%}" for verdict in VERDICTS])
