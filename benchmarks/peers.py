"""evalnest beside agent-framework-core, pydantic-evals, DeepEval and Inspect, against the speed targets.

    python benchmarks/peers.py [GROUP...] [--share 0.01]

A peer is installed when a row first needs it, from its lock file, under ~/.cache/evalnest-peers. Every figure
comes from a process of its own. Exits with 1 if a target is missed.
"""

import argparse
import functools
import itertools
import json
import math
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import contenders
from contenders import CHECK_OPTIONS
from harness import samples
from harness.server import approving_judge, server_process
from harness.tables import duration, header, row
from harness.timing import best

PEERS = {
    "maf": "MAF",
    "pydantic_evals": "pydantic-evals",
    "deepeval": "DeepEval",
    "inspect_ai": "Inspect",
    "bare_sdk": "Bare SDK",
}
JUDGING = ("pydantic_evals", "deepeval", "inspect_ai")
CHECKED = {"ours": 10_000, "maf": 10_000, "pydantic_evals": 5000, "deepeval": 1000, "inspect_ai": 300}
CLOSE_WORKS, TURNS = ("checks", "sync_functions", "async_functions"), 5
JUDGED, STORED = 500, 100_000


def compared(title, ours, theirs, target=None, of=None):
    """A row. `target` is the most that we may take, as a share of the peer `of`, or else of the quickest."""
    cells = [
        f"{duration(theirs[peer])} ({ours / theirs[peer]:.3f})" if peer in theirs else "" for peer in PEERS
    ]
    if target is None:
        return title, duration(ours), *cells, "", None
    of = of or min(theirs, key=theirs.get)
    return title, duration(ours), *cells, f"{target} of {PEERS[of]}", ours <= Fraction(target) * theirs[of]


def alone(title, figure):
    return title, figure, *[""] * len(PEERS), "", None


def checks(size):
    @functools.cache
    def once(contender, work, turn):
        count = size(CHECKED[contender])
        return contenders.measure(contender, work, count).cpu / count

    # A shared machine's speed drifts, so those that a target compares take turns.
    rivals = [(each, work) for work in CLOSE_WORKS for each in ("ours", "maf")]
    rivals += [("ours", "live_agent"), ("ours", "journal"), ("pydantic_evals", "checks")]
    turns = range(max(1, size(TURNS * 100) // 100))
    for turn, rival in itertools.product(turns, rivals):
        once(*rival, turn)

    def cpu(*rival):
        return min(once(*rival, turn) for turn in (turns if rival in rivals else [0]))

    def theirs(work):
        return {peer: cpu(peer, work) for peer in ("maf", "pydantic_evals")}

    built_in = theirs("checks") | {peer: cpu(peer, "checks") for peer in ("deepeval", "inspect_ai")}
    yield compared("3 built-in checks, an item", cpu("ours", "checks"), built_in, "1/4", "maf")
    yield compared("The same, with our journal", cpu("ours", "journal"), built_in, "1/4", "pydantic_evals")
    for kind in ("sync", "async"):
        work = f"{kind}_functions"
        yield compared(f"3 {kind} functions", cpu("ours", work), {"maf": cpu("maf", work)}, "2/5")
    # pydantic-evals always runs a task, even for recorded runs.
    live = {"pydantic_evals": built_in["pydantic_evals"]}
    yield compared("A live async agent and 3 checks", cpu("ours", "live_agent"), live, "1/4")


def judges(size):
    with server_process(approving_judge, 0.05) as url:

        def cpu(contender, work, count=JUDGED):
            return contenders.measure(contender, work, size(count), url=url, width=16).cpu / size(count)

        def theirs(work, count=JUDGED):
            return {peer: cpu(peer, work, count) for peer in JUDGING}

        ours, tuned = cpu("ours", "judge"), theirs("tuned_judge") | {"bare_sdk": cpu("bare_sdk", "judge")}
        yield compared("A judge call, peers tuned", ours, tuned, "1", "bare_sdk")
        yield compared("The same, peers' defaults", ours, theirs("judge", 150), "1/6")
        ours = cpu("ours", "three_criteria")
        yield compared("3 judged criteria, peers tuned", ours, theirs("three_criteria", 250), "1/3")
        yield compared("The same, peers given a custom metric", ours, theirs("three_criteria_at_once"))


def wall(size):
    count = size(1000)
    ideal = math.ceil(count / 64) * 0.5
    with server_process(approving_judge, 0.5) as url:
        ours = contenders.measure("ours", "judge", count, url=url, width=64).wall
        theirs = {
            peer: contenders.measure(peer, "tuned_judge", count, url=url, width=64).wall for peer in JUDGING
        }
    *cells, _, _ = compared(f"{count:,} calls of 500 ms, 64 at a time, wall time", ours, theirs)
    yield *cells, f"1.1 times the ideal {duration(ideal)}", ours <= 1.1 * ideal


def start_up(size):
    def cpu(contender, code):
        return best(lambda: contenders.run_python(contender, "-c", code)[1], repeats=3).cpu

    theirs = {peer: cpu(peer, f"import {peer}") for peer in JUDGING}
    theirs["maf"] = cpu("maf", "from agent_framework import LocalEvaluator")
    yield compared("Starting Python and importing", cpu("ours", "from evalnest import evaluate"), theirs)


def stored(size):
    count = size(STORED)
    with tempfile.TemporaryDirectory() as folder:
        samples.write_json_lines(path := Path(folder, "runs.jsonl"), count)
        command = ["-m", "evalnest", "score", path, *CHECK_OPTIONS, "--out", Path(folder, "run"), "--json"]
        output, cost = contenders.run_python("ours", *command, exit_code=1)
    assert json.loads(output)["passed"] == samples.passing(count)
    yield alone(f"`evalnest score --out` on {count:,} lines, an item", duration(cost.cpu / count))
    yield alone("The same, peak memory", f"{cost.megabytes:.0f} MB")
    resumed = contenders.measure("ours", "resume", count)
    yield alone(f"Resuming a finished run of {count:,} items", duration(resumed.cpu))


GROUPS = {each.__name__: each for each in (checks, judges, stored, wall, start_up)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--share", type=float, default=1, help="of the usual numbers of items, for a trial")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}; there are {', '.join(GROUPS)}")

    missed = False
    header("Work", "evalnest", *PEERS.values(), "Target: at most", "Met")
    for name in options.groups or GROUPS:
        for *cells, met in GROUPS[name](lambda count: max(10, round(count * options.share))):
            row(*cells, {True: "yes", False: "**no**", None: ""}[met])
            missed |= met is False
    print("\nIn brackets: evalnest's figure as a share of the peer's. contenders/ has each one's settings.")
    return missed


if __name__ == "__main__":
    sys.exit(main())
