"""How often `compare` and a gate fail a healthy agent, and how often they catch a worse one.

Run: python benchmarks/gate_simulation.py [TRIALS]
"""

import random
import sys
from collections import Counter

from evalnest import compare
from evalnest.model import Cause, Item, Outcome, Score, Verdict
from evalnest.model.results import conclude
from evalnest.reports import Gate, Report
from harness.tables import header, row

PASS, FAIL, LOST = Score(1.0), Score(0.0), Score.skipped(Cause.OUTAGE, "the judge is down")
BASELINE = 0.8
draw = random.Random(0)
items = [Item(id=str(case)) for case in range(200)]


def run(rate, *, cases=200, metrics=1, lost=0.0):
    def score():
        return LOST if draw.random() < lost else PASS if draw.random() < rate else FAIL

    keys = [f"judged:m{number}" for number in range(metrics)]
    return Report(
        [conclude(item, {"judged": Outcome({key: score() for key in keys})}) for item in items[:cases]], {}
    )


def compared(rate, *, lost=0.0, **shape):
    return lambda: compare(run(BASELINE, **shape), run(rate, lost=lost, **shape)).verdict


SCENARIOS = {
    "same agent, 200 cases": compared(BASELINE),
    "same agent, 50 cases": compared(BASELINE, cases=50),
    "same agent, 10 cases": compared(BASELINE, cases=10),
    "same agent, 200 cases, 10 metrics": compared(BASELINE, metrics=10),
    "15-point drop, 200 cases": compared(0.65),
    "15-point drop, 50 cases": compared(0.65, cases=50),
    "same agent, 30% of judge calls lost": compared(BASELINE, lost=0.3),
    "Gate(min_pass_rate=0.75), 30% lost": lambda: (
        run(BASELINE, lost=0.3).check(Gate(min_pass_rate=0.75)).verdict
    ),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    header(f"Scenario, {trials:,} trials each", *Verdict)
    for name, trial in SCENARIOS.items():
        seen = Counter(trial() for _ in range(trials))
        row(name, *[f"{seen[verdict] / trials:.1%}" for verdict in Verdict])
