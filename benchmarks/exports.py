"""Times the reading of other tools' files: `python benchmarks/exports.py`.

Exits with 1 if ten times the runs take any format over 15 times as long, or if a file that is read a
record at a time takes over 3 times the memory.
"""

import gzip
import json
import sys
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from evalnest.datasets import load_items
from harness.formats import ANSWER, ARGUMENTS, QUERY, RESULT, chat
from harness.tables import duration, header, row
from harness.timing import least_cpu

START, END = "2026-03-06T09:00:00Z", "2026-03-06T09:00:02Z"
LOG = {"status": "success", "eval": {"task": "flights", "model": "m"}}
ASKED = {"role": "user", "parts": [{"text": QUERY}]}
CALL = {"name": "search", "args": ARGUMENTS}


def lines(path, records):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def steps():
    messages = chat("c")
    return [
        ("GENERATION", "llm", messages[:1], messages[1]),
        ("TOOL", "tool", ARGUMENTS, RESULT),
        ("GENERATION", "llm", messages[:3], messages[3]),
    ]


def langfuse(path, ids):
    def trace(id):
        shared = {"traceId": id, "name": "search", "startTime": START, "endTime": END}
        observations = [
            shared | {"id": n, "type": kind, "input": given, "output": returned}
            for n, (kind, _, given, returned) in enumerate(steps())
        ]
        return {"id": id, "observations": observations}

    lines(path, map(trace, ids))


def langsmith(path, ids):
    def runs(id):
        shared = {"trace_id": id, "name": "search", "start_time": START, "end_time": END}
        yield shared | {"id": id, "run_type": "chain", "inputs": {"question": QUERY}}
        for n, (_, kind, given, returned) in enumerate(steps()):
            own = {"run_type": kind, "inputs": given, "outputs": {"output": returned}}
            yield shared | own | {"id": f"{id}-{n}", "parent_run_id": id}

    lines(path, (run for id in ids for run in runs(id)))


def inspect(path, ids):
    samples = [{"id": id, "epoch": 1, "target": ANSWER, "messages": chat("c")} for id in ids]
    if path.suffix == ".json":
        return lines(path, [LOG | {"samples": samples}])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(LOG))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))


def adk_sessions(path, ids):
    parts = [{"function_call": CALL}, {"function_response": {"name": "search"}}, {"text": ANSWER}]
    events = [{"author": "user", "invocation_id": "i", "content": ASKED}]
    events += [{"author": "agent", "content": {"parts": [part]}} for part in parts]
    lines(path, ({"id": id, "events": events} for id in ids))


def atif(path, ids):
    call = {"tool_call_id": "c", "function_name": "search", "arguments": ARGUMENTS}
    work = {"tool_calls": [call], "observation": {"results": [{"source_call_id": "c", "content": RESULT}]}}
    taken = [{"source": "user", "message": QUERY}, {"source": "agent", "message": ANSWER} | work]
    lines(path, ({"schema_version": "ATIF-v1.7", "session_id": id, "steps": taken} for id in ids))


def tau2(path, ids):
    simulations = [{"task_id": id, "messages": chat("c")} for id in ids]
    lines(path, [{"tasks": [{"id": id} for id in ids], "simulations": simulations}])


def adk_eval_set(path, ids):
    turn = {"user_content": ASKED, "intermediate_data": {"tool_uses": [CALL]}}
    lines(path, [{"eval_cases": [{"eval_id": id, "conversation": [turn]} for id in ids]}])


def pydantic_evals(path, ids):
    lines(path, [{"cases": [{"name": id, "inputs": ARGUMENTS, "expected_output": ANSWER} for id in ids]}])


def langsmith_dataset(path, ids):
    example = {"dataset_id": "d", "inputs": {"question": QUERY}, "outputs": {"answer": ANSWER}}
    lines(path, (example | {"id": id} for id in ids))


def bfcl(path, ids):
    entry = {"question": [chat("c")[:1]], "function": [{"name": "search"}], "ground_truth": [{"search": {}}]}
    lines(path, (entry | {"id": id} for id in ids))


def workbook(path, ids):
    book = openpyxl.Workbook()
    for cells in [("id", "query", "response"), *[(id, QUERY, ANSWER) for id in ids]]:
        book.active.append(cells)
    book.save(path)


def chats(path, ids):
    records = [{"id": id, "messages": chat("c")} for id in ids]
    if path.suffix == ".gz":
        return lines(path, records)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


FILES = [
    *[(write, ".jsonl") for write in (langfuse, langsmith, adk_sessions, atif, langsmith_dataset, bfcl)],
    *[(write, ".json") for write in (inspect, tau2, adk_eval_set, pydantic_evals)],
    (inspect, ".eval"),
    (workbook, ".xlsx"),
    (chats, ".parquet"),
    (chats, ".jsonl.gz"),
]


def read(path):
    for item in load_items(path):
        assert item.query and item.unreadable is None


def peak_memory(path):
    tracemalloc.start()
    read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main():
    missed = False
    header("Format", "A run", "2,000 runs against 200", "Python's peak memory at 200", "At 2,000")
    with tempfile.TemporaryDirectory() as folder:
        for write, suffix in FILES:
            paths = [Path(folder, f"{size}{suffix}") for size in (200, 2000)]
            for path, size in zip(paths, (200, 2000), strict=True):
                write(path, [f"run-{n}" for n in range(size)])
            few, many = (least_cpu(read, path) for path in paths)
            small, large = map(peak_memory, paths)
            missed |= many > 15 * few or ("jsonl" in suffix and large > 3 * max(small, 1e6))
            memory = [f"{peak / 1e6:.1f} MB" for peak in (small, large)]
            row(write.__name__ + suffix, duration(many / 2000), f"{many / few:.1f} times", *memory)
    return missed


if __name__ == "__main__":
    sys.exit(main())
