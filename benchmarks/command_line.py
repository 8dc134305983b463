"""CPU time and peak memory of the command line: python benchmarks/command_line.py [LINES...]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

METRICS = "-m tool_success -m tool_called:search -m non_empty"


def record(number):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": f'{{"n": {number}}}'}}
    return {
        "messages": [
            {"role": "user", "content": f"Find flight {number}"},
            {"role": "assistant", "tool_calls": [call]},
            {
                "role": "tool",
                "tool_call_id": "1",
                "content": "Error: no seats" if number % 50 == 0 else "OSL",
            },
            {"role": "assistant", "content": f"Flight {number} goes to Oslo."},
        ]
    }


def measure(line, folder, lines=""):
    command = [sys.executable, "-m", "evalnest", *line.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in (0, 1):
        sys.exit(f"evalnest {line} exited with {code}")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024  # Linux counts in KiB
    print(f"{lines:>9} {seconds:8.2f} s {megabytes:6.0f} MB  {line.replace(METRICS, '-m ...')}", flush=True)


def main():
    measure("--help", ".")
    for lines in map(int, sys.argv[1:] or [10, 100_000, 1_000_000]):
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, "runs.jsonl").open("w") as file:
                file.writelines(json.dumps(record(number)) + "\n" for number in range(lines))
            for options in (f"{METRICS} --json", "--json", f"{METRICS} --out run", f"{METRICS} --stream"):
                measure(f"score runs.jsonl {options}", folder, lines)
            measure("read runs.jsonl --json", folder, lines)


if __name__ == "__main__":
    main()
