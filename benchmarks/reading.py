"""Times the reading of transcripts: `python benchmarks/reading.py`.

Exits with 1 if Chat Completions costs over 5 times `json.loads`, or if ten times the input takes any format
over 15 times as long.
"""

import json
import sys
import tempfile
from pathlib import Path

from evalnest.datasets import load_items
from evalnest.transcripts import read_item, read_traces
from harness import formats
from harness.tables import duration, header, row
from harness.timing import least_cpu


def parse(lines):
    for line in lines:
        json.loads(line)


def read_lines(lines):
    for line in lines:
        read_item(json.loads(line))


def load_file(path):
    for item in load_items(path):
        assert item.tool_calls


def read_exports(lines):
    for item in read_traces(map(json.loads, lines)):
        assert item.tool_calls


def main():
    missed = False
    header("Chat Completions, JSON Lines", "Messages", "`json.loads`", "`read_item`", "`load_items`")
    for turn, turns in [(formats.chat, 2), (formats.chat_from_sdk, 2), (formats.chat, 25)]:
        lines = formats.transcripts(turn, 20_000 // turns, turns)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "runs.jsonl")
            path.write_text("\n".join(lines))
            alone, *ours = least_cpu(parse, lines), least_cpu(read_lines, lines), least_cpu(load_file, path)
        missed |= max(ours) > 5 * alone
        row(
            turn.__name__,
            4 * turns,
            duration(alone / len(lines)),
            *[f"{cpu / alone:.1f} times" for cpu in ours],
        )

    header("Format", "1,000 records", "Against 100", "10,000 messages", "Against 1,000")
    readers = [(form, formats.transcripts, read_lines) for form in formats.MESSAGE_FORMATS]
    readers += [(form, formats.exports, read_exports) for form in formats.TRACE_FORMATS]
    for form, write, read in readers:
        few, many, short, long = (
            least_cpu(read, write(form, *size)) for size in [(100, 2), (1000, 2), (1, 250), (1, 2500)]
        )
        missed |= max(many / few, long / short) > 15
        row(
            form.__name__,
            duration(many),
            f"{many / few:.1f} times",
            duration(long),
            f"{long / short:.1f} times",
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
