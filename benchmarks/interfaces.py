"""The CPU time of every interface, on a small and a large input.

    python benchmarks/interfaces.py [--items 100000] [WORD...]

Only rows whose title holds one of the words are run. Each row gets a new process and checks its results.
Unless its title says otherwise, a row scores eight-message conversations with three built-in checks.
"""

import argparse
import contextlib
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

from harness.tables import duration, header, row
from harness.timing import Cost, best, timed
from workloads import WORKLOADS

SMALL = 10


def measure(title, count):
    warnings.filterwarnings("ignore", r"\[EVALS\]")  # MAF marks its evaluation classes as experimental
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        work = WORKLOADS[title].prepare(count)

        if count == SMALL:
            work()  # for whatever is imported or built on first use

        def attempt():
            result, cost = timed(work)
            return result if isinstance(result, Cost) else cost

        return best(attempt, repeats=5, seconds=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--items", type=int, default=100_000, help="the large size; heavy rows take a share")
    given = parser.parse_args()
    header("Interface", f"{SMALL} items", "Large size", "Large run", "An item")
    for title, workload in WORKLOADS.items():
        if any(word.lower() in title.lower() for word in given.words or [""]):
            large = max(given.items // workload.heaviness, SMALL)
            with ProcessPoolExecutor(1) as process:
                few, many = (process.submit(measure, title, size).result().cpu for size in (SMALL, large))
            row(title, duration(few), f"{large:,}", duration(many), duration(many / large))


if __name__ == "__main__":
    main()
