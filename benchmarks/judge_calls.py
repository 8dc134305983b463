"""How the CPU of a judge call holds up as more calls are in flight, beside a bare loop on the openai SDK.

    python benchmarks/judge_calls.py [--items 1000]

The judge answers in 50 ms. peers.py compares the same work with other libraries.
"""

import argparse
import resource
import sys

import contenders
from harness.server import approving_judge, server_process
from harness.tables import duration, header, row

WIDTHS = (16, 64, 256, 1000)
WIDTH_LIMIT = 1.5


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=1000)
    count = parser.parse_args().items
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * max(WIDTHS), most_files))

    header("Caller", "In flight", "CPU a call", "Wall time")
    with server_process(approving_judge, 0.05) as url:

        def cpu(title, contender, work, width):
            cost = contenders.measure(contender, work, count, url=url, width=width)
            row(title, f"{width:,}", duration(cost.cpu / count), duration(cost.wall))
            return cost.cpu

        ours = [cpu("evalnest, one criterion", "ours", "judge", width) for width in WIDTHS]
        cpu("evalnest, three criteria", "ours", "judge_three_criteria", WIDTHS[0])
        bare = cpu("A bare SDK loop", "bare_sdk", "judge", WIDTHS[0])
    header("Ratio of CPU", "Measured", "Target: at most")
    row("evalnest to the bare loop", f"{ours[0] / bare:.2f}", 1)
    row(f"evalnest's worst width to {WIDTHS[0]} in flight", f"{max(ours) / ours[0]:.2f}", WIDTH_LIMIT)
    return ours[0] > bare or max(ours) > WIDTH_LIMIT * ours[0]


if __name__ == "__main__":
    sys.exit(main())
