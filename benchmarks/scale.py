"""Two workers against one on a CPU-heavy metric, and what each way of leaving the process costs.

These are wall times, so run it on an idle machine with at least two cores: python benchmarks/scale.py
"""

import argparse
import time

from evalnest import Item, Source, open_run
from harness.tables import duration, header, row

TARGET = 1.7


def heavy(item):
    """Tens of milliseconds of pure Python, which holds the GIL."""
    return sum(number * number % 7 for number in range(500_000)) > len(item.response)


def trivial(item):
    return bool(item.response)


def timed(count, source, **options):
    """Seconds to start, and seconds to score."""
    items = [Item(query="Why?", response=f"Answer {number}.") for number in range(count)]
    began = time.perf_counter()
    with open_run(items, [source], **options) as run:
        started = time.perf_counter()
        report = run.report_sync()
        ended = time.perf_counter()
    assert report.sources[source.name].scored == count
    return started - began, ended - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=800)
    count = parser.parse_args().items

    header(f"Workers, on {count:,} items and a CPU-heavy metric", "Start-up", "Scoring")
    times = {}
    for workers in (None, 1, 2):
        start, work = times[workers] = timed(count, Source("s", [heavy]), workers=workers)
        row(workers or "None", duration(start), duration(work))
    scoring, whole = times[1][1] / times[2][1], sum(times[1]) / sum(times[2])
    print(f"\nTwo workers are {scoring:.2f} times as fast (target {TARGET}), or {whole:.2f} with start-up.")

    header("A trivial metric", "Wall time an item")
    for name, size, runtime, workers in [
        ("In threads", 20_000, "thread", None),
        ('`runtime="process"`', 5_000, "process", None),
        ("`workers=2`", 20_000, "thread", 2),
    ]:
        _, work = timed(size, Source("s", [trivial], runtime=runtime), workers=workers)
        row(name, duration(work / size))


if __name__ == "__main__":
    main()
