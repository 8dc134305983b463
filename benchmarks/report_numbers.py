"""CPU time of tallying, summarizing, comparing and calibrating.

Run: python benchmarks/report_numbers.py [ITEMS]
"""

import gc
import random
import sys
import time

from evalnest.api.calibration import calibrate_sync
from evalnest.model import Cause, Item, Outcome, Provenance, Score, Usage
from evalnest.model.results import conclude
from evalnest.reports import Report, Tally, compare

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


def timed(work, *arguments, **options):
    gc.freeze()  # the inputs held here are not the work being timed
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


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
    print(f"{SIZE:,} items, {len(KEYS)} scores each")
    for name, shape in SHAPES.items():
        tally, adding = timed(Tally, results(**shape))
        _, summing = timed(Report([], {}, tally=tally).summary)
        print(f"{name:24}{adding / SIZE / len(KEYS) * 1e6:6.2f} µs a score; summary {summing:.3f} s")
    print(f"compare   {timed(compare, Report(results(), {}), Report(results(), {}))[1]:.2f} s")
    rows = [Item(id=n, metadata={"score": str(draw.random()), "label": str(n % 2)}) for n in range(SIZE)]
    print(f"calibrate {timed(calibrate_sync, rows, 'score', label='label')[1]:.2f} s")
