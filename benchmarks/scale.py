"""Two workers against one on a CPU-heavy metric, and what each way of leaving the process costs.

These are wall times, so run it on an idle machine with at least two cores: python benchmarks/scale.py
"""

import argparse
import time

from evalnest import Item, Source, open_run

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

    print(f"{count} items, CPU-heavy metric")
    times = {}
    for workers in (None, 1, 2):
        start, work = times[workers] = timed(count, Source("s", [heavy]), workers=workers)
        print(f"  workers={workers!s:<5} {work:6.2f} s, after {start:.2f} s to start")
    print(f"  two workers against one: {times[1][1] / times[2][1]:.2f} times (target {TARGET})")
    print(f"  with start-up included:  {sum(times[1]) / sum(times[2]):.2f} times")

    print("trivial metric, per item")
    for name, size, runtime, workers in [
        ("in threads", 20_000, "thread", None),
        ('runtime="process"', 5_000, "process", None),
        ("workers=2", 20_000, "thread", 2),
    ]:
        _, work = timed(size, Source("s", [trivial], runtime=runtime), workers=workers)
        print(f"  {name:<18} {work / size * 1e6:6.0f} µs")


if __name__ == "__main__":
    main()
