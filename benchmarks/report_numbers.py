"""CPU time of tallying, summarizing, comparing and calibrating.

Run: python benchmarks/report_numbers.py [ITEMS]
"""

import random
import sys

from evalnest import compare
from evalnest.api.calibration import calibrate_sync
from evalnest.model import Cause, Item, Outcome, Provenance, Score, Usage
from evalnest.model.results import conclude
from evalnest.reports import Report, Tally
from harness.tables import duration, header, row
from harness.timing import timed

SIZE = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
KEYS = ["local:a", "local:b", "local:c"]
YES_OR_NO = [Score(1.0)] * 4 + [Score(0.0)]
LOST = Score.skipped(Cause.OUTAGE, "down")
JUDGED = Provenance(model="m", rubric_version="1", usage=Usage(100, 10, 0.001))
draw = random.Random(0)


def results(score=lambda: draw.choice(YES_OR_NO), fields=lambda n: {}):
    return [
        conclude(Item(id=str(n), **fields(n)), {"local": Outcome({key: score() for key in KEYS})})
        for n in range(SIZE)
    ]


SHAPES = {
    "yes or no": {},
    "graded": {"score": lambda: Score(draw.random())},
    "judged": {"score": lambda: Score(draw.random(), provenance=JUDGED)},
    "outage": {"score": lambda: LOST},
    "two tags": {"fields": lambda n: {"tags": [f"a{n % 5}", f"b{n % 7}"]}},
    "4 repetitions": {"fields": lambda n: {"case": n // 4}},
    "4 repetitions, graded": {"score": lambda: Score(draw.random()), "fields": lambda n: {"case": n // 4}},
}

if __name__ == "__main__":
    header(f"Scores, {len(KEYS)} for each of {SIZE:,} items", "Tally, a score", "`summary()`")
    for name, shape in SHAPES.items():
        tally, adding = timed(Tally, results(**shape))
        _, summing = timed(Report([], {}, tally=tally).summary)
        row(name, duration(adding.cpu / SIZE / len(KEYS)), duration(summing.cpu))
    header(f"Work on {SIZE:,} items", "CPU")
    row("`compare`", duration(timed(compare, Report(results(), {}), Report(results(), {}))[1].cpu))
    rows = [Item(id=n, metadata={"score": str(draw.random()), "label": str(n % 2)}) for n in range(SIZE)]
    row("`calibrate`", duration(timed(calibrate_sync, rows, "score", label="label")[1].cpu))
