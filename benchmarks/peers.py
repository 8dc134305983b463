"""evalnest beside agent-framework-core, pydantic-evals, DeepEval and Inspect, against the speed targets.

    python benchmarks/peers.py [ROW...]

Each peer is installed on first use, from its lock file, under ~/.cache/evalnest-peers. Every figure comes
from a process of its own. Exits with 1 if a target is missed.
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
    met = all(ours * times <= theirs[peer] for peer, times in target.items())
    return title, duration(ours), *cells, wording, met


@functools.cache
def per_item(contender, work):
    return contenders.measure(contender, work, CHECKED[contender]).cpu / CHECKED[contender]


def peers_per_item(**works):
    """Where a peer's users write every check themselves, its `checks` stand for their functions too."""
    return {peer: per_item(peer, works.get(peer, "checks")) for peer in PEERS}


def checks():
    ours, target = per_item("ours", "checks"), {"maf": 3, "pydantic_evals": 15}
    yield compared("3 built-in checks, CPU an item", ours, peers_per_item(), target)


def functions():
    ours, theirs = per_item("ours", "sync_functions"), peers_per_item(maf="sync_functions")
    yield compared("3 sync functions", ours, theirs, {"maf": 2})
    ours = per_item("ours", "async_functions")
    theirs = peers_per_item(**dict.fromkeys(["maf", "pydantic_evals", "deepeval"], "async_functions"))
    yield compared("3 async functions", ours, theirs, {"maf": 2})


def journal():
    ours = per_item("ours", "journal")
    yield compared("3 built-in checks, our journal on", ours, peers_per_item(), {"pydantic_evals": 4})


def judge():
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
            theirs = {peer: per_call(peer, work) for peer in JUDGING}
            yield compared(title, ours, theirs, {min(theirs, key=theirs.get): times})


def wall():
    ideal = math.ceil(1000 / 64) * 0.5
    with server_process(approving_judge, 0.5) as url:
        ours = contenders.measure("ours", "judge", 1000, url=url, width=64).wall
        theirs = {
            peer: contenders.measure(peer, "tuned_judge", 1000, url=url, width=64).wall for peer in JUDGING
        }
    *cells, _, _ = compared("1,000 items, 64 at a time, 500 ms judge, wall time", ours, theirs)
    yield *cells, f"1.1 times the ideal {duration(ideal)}", ours <= 1.1 * ideal


def start_up():
    def cpu(contender, *arguments):
        return best(lambda: contenders.run_python(contender, *arguments)[1]).cpu

    theirs, target = {peer: cpu(peer, "-c", code) for peer, code in IMPORTS.items()}, {"pydantic_evals": 4}
    yield compared(
        "`import evalnest`, CPU of the process", cpu("ours", "-c", "import evalnest"), theirs, target
    )
    yield compared("`evalnest --help`", cpu("ours", "-m", "evalnest", "--help"), theirs, target)
    code = "from evalnest import evaluate"
    yield compared(f"`{code}`", cpu("ours", "-c", code), theirs)


def million():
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


ROWS = {each.__name__: each for each in (checks, functions, journal, judge, wall, start_up, million)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    chosen = parser.parse_args().rows or ROWS
    if unknown := set(chosen) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}; there are {', '.join(ROWS)}")
    for peer in PEERS:
        contenders.python_of(peer)

    missed = False
    header("Work", "evalnest", *PEERS.values(), "Target: at most", "Met")
    for name in chosen:
        for *cells, met in ROWS[name]():
            row(*cells, {True: "yes", False: "**no**", None: ""}[met])
            missed |= met is False
    print("\nIn brackets: evalnest's figure as a share of the peer's.")
    header("Library", "Items checked", "Items judged", "Settings")
    for contender, name in ({"ours": "evalnest"} | PEERS).items():
        sizes = [f"{counts[contender]:,}" if contender in counts else "" for counts in (CHECKED, JUDGED)]
        row(name, *sizes, contenders.settings(contender))
    return missed


if __name__ == "__main__":
    sys.exit(main())
