"""evalnest beside agent-framework-core, pydantic-evals, DeepEval and Inspect, against the speed targets.

    python benchmarks/peers.py [ROW...] [--peer PEER]...

A peer is installed when a row first needs it, from its lock file, under ~/.cache/evalnest-peers. Every figure
comes from a process of its own. Exits with 1 if a target is missed. A target against a peer that was left
out is not checked.
"""

import argparse
import functools
import json
import math
import sys
import tempfile
from pathlib import Path

import contenders
from contenders import CHECK_OPTIONS
from harness import samples
from harness.server import approving_judge, server_process
from harness.tables import duration, header, row
from harness.timing import best

PEERS = {"maf": "MAF", "pydantic_evals": "pydantic-evals", "deepeval": "DeepEval", "inspect_ai": "Inspect"}
JUDGING = ("pydantic_evals", "deepeval", "inspect_ai")
CHECKED = {"ours": 10_000, "maf": 10_000, "pydantic_evals": 10_000, "deepeval": 1000, "inspect_ai": 300}
JUDGED = {"ours": 1000} | dict.fromkeys(JUDGING, 200)
IMPORTS = {
    "maf": "from agent_framework import LocalEvaluator",
    "pydantic_evals": "import pydantic_evals",
    "deepeval": "import deepeval",
    "inspect_ai": "import inspect_ai",
}


def compared(title, ours, theirs, target=None):
    """A row. `target` maps a peer to the number of times that we must be quicker than it."""
    cells = [
        f"{duration(theirs[peer])} ({ours / theirs[peer]:.3f})" if peer in theirs else "" for peer in PEERS
    ]
    if target is None:
        return title, duration(ours), *cells, "", None
    wording = ", ".join(f"1/{times} of {PEERS[peer]}" for peer, times in target.items())
    met = [ours * times <= theirs[peer] for peer, times in target.items() if peer in theirs]
    unchecked = all(met) and len(met) < len(target)
    return title, duration(ours), *cells, wording, None if unchecked else all(met)


@functools.cache
def per_item(contender, work):
    return contenders.measure(contender, work, CHECKED[contender]).cpu / CHECKED[contender]


def peers_per_item(peers, **works):
    """Where a peer's users write every check themselves, its `checks` stand for their functions too."""
    return {peer: per_item(peer, works.get(peer, "checks")) for peer in peers}


def checks(peers):
    ours, target = per_item("ours", "checks"), {"maf": 3, "pydantic_evals": 15}
    yield compared("3 built-in checks, CPU an item", ours, peers_per_item(peers), target)


def functions(peers):
    ours, theirs = per_item("ours", "sync_functions"), peers_per_item(peers, maf="sync_functions")
    yield compared("3 sync functions", ours, theirs, {"maf": 2})
    ours = per_item("ours", "async_functions")
    theirs = peers_per_item(peers, **dict.fromkeys(["maf", "pydantic_evals", "deepeval"], "async_functions"))
    yield compared("3 async functions", ours, theirs, {"maf": 2})


def live_agent(peers):
    """The agent answers at once, so this is each library's own cost of running and scoring a case."""
    theirs = {peer: per_item(peer, "live_agent") for peer in peers if peer == "pydantic_evals"}
    ours = per_item("ours", "live_agent")
    yield compared("A live async agent and 3 checks, CPU an item", ours, theirs, {"pydantic_evals": 3})


def journal(peers):
    ours = per_item("ours", "journal")
    yield compared("3 built-in checks, our journal on", ours, peers_per_item(peers), {"pydantic_evals": 4})


def judge(peers):
    with server_process(approving_judge, 0.05) as url:

        def per_call(contender, work):
            return (
                contenders.measure(contender, work, JUDGED[contender], url=url, width=16).cpu
                / JUDGED[contender]
            )

        ours = per_call("ours", "judge")
        for title, work, times in [
            ("Default judge, CPU a call", "judge", 6),
            ("Tuned judge", "tuned_judge", 4),
        ]:
            theirs = {peer: per_call(peer, work) for peer in JUDGING if peer in peers}
            yield compared(title, ours, theirs, {min(theirs, key=theirs.get): times} if theirs else None)


def wall(peers):
    ideal = math.ceil(1000 / 64) * 0.5
    with server_process(approving_judge, 0.5) as url:
        ours = contenders.measure("ours", "judge", 1000, url=url, width=64).wall
        theirs = {
            peer: contenders.measure(peer, "tuned_judge", 1000, url=url, width=64).wall
            for peer in JUDGING
            if peer in peers
        }
    *cells, _, _ = compared("1,000 items, 64 at a time, 500 ms judge, wall time", ours, theirs)
    yield *cells, f"1.1 times the ideal {duration(ideal)}", ours <= 1.1 * ideal


def start_up(peers):
    def cpu(contender, *arguments):
        return best(lambda: contenders.run_python(contender, *arguments)[1]).cpu

    theirs, target = {peer: cpu(peer, "-c", IMPORTS[peer]) for peer in peers}, {"pydantic_evals": 4}
    yield compared(
        "`import evalnest`, CPU of the process", cpu("ours", "-c", "import evalnest"), theirs, target
    )
    yield compared("`evalnest --help`", cpu("ours", "-m", "evalnest", "--help"), theirs, target)
    code = "from evalnest import evaluate"
    yield compared(f"`{code}`", cpu("ours", "-c", code), theirs)


def million(peers):
    def score(lines):
        with tempfile.TemporaryDirectory() as folder:
            samples.write_json_lines(path := Path(folder, "runs.jsonl"), lines)
            command = [
                "-m",
                "evalnest",
                "score",
                path,
                *CHECK_OPTIONS,
                "--out",
                Path(folder, "run"),
                "--json",
            ]
            output, cost = contenders.run_python("ours", *command, exit_code=1)
        assert json.loads(output)["passed"] == samples.passing(lines)
        return cost

    tenth, whole = score(100_000), score(1_000_000)
    growth, blank = whole.cpu / tenth.cpu, [""] * len(PEERS)
    title = "A million lines through `evalnest score --out`"
    yield (
        f"{title}, CPU",
        f"{duration(whole.cpu)}, {growth:.1f} times a tenth",
        *blank,
        "11 times",
        growth <= 11,
    )
    yield "The same, peak memory", f"{whole.megabytes:.0f} MB", *blank, "300 MB", whole.megabytes < 300


ROWS = {
    each.__name__: each for each in (checks, functions, live_agent, journal, judge, wall, start_up, million)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--peer", action="append", choices=PEERS, help="compare only with this; repeatable")
    options = parser.parse_args()
    chosen, peers = options.rows or ROWS, options.peer or list(PEERS)
    if unknown := set(chosen) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}; there are {', '.join(ROWS)}")

    missed = False
    header("Work", "evalnest", *PEERS.values(), "Target: at most", "Met")
    for name in chosen:
        for *cells, met in ROWS[name](peers):
            row(*cells, {True: "yes", False: "**no**", None: ""}[met])
            missed |= met is False
    print("\nIn brackets: evalnest's figure as a share of the peer's.")
    header("Library", "Items checked", "Items judged", "Settings")
    for contender, name in ({"ours": "evalnest"} | {peer: PEERS[peer] for peer in peers}).items():
        sizes = [f"{counts[contender]:,}" if contender in counts else "" for counts in (CHECKED, JUDGED)]
        row(name, *sizes, contenders.settings(contender))
    return missed


if __name__ == "__main__":
    sys.exit(main())
