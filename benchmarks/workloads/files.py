"""Readers, reports and stored runs."""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import yaml

import evalnest
from contenders.ours import CHECKS
from harness import formats, samples
from harness.timing import timed
from workloads.workload import Workload, check, items


def records(count):
    return [{"id": number, "messages": samples.conversation(number)} for number in range(count)]


def write_table(path, count):
    with open(path, "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "messages"])
        table.writerows([record["id"], json.dumps(record["messages"])] for record in records(count))


def write_json(path, count):
    Path(path).write_text(json.dumps(records(count)))


def write_yaml(path, count):
    Path(path).write_text(yaml.safe_dump(records(count)))


def write_format(form, path, count):
    lines = formats.exports if form in formats.TRACE_FORMATS else formats.transcripts
    Path(path).write_text("\n".join(lines(form, count, 2)))


def reading(write, path="runs.jsonl", heaviness=1):
    def prepare(count):
        def run():
            assert sum(bool(item.tool_calls) for item in evalnest.load_items(path)) == count

        write(path, count)
        return run

    return Workload(prepare, heaviness)


def reporting(use):
    """Each attempt gets a new report, since a report keeps what it has worked out."""

    def prepare(count):
        given = items(count)
        return lambda: timed(use, evalnest.evaluate_sync(given, CHECKS))[1]

    return Workload(prepare)


def writing(path):
    return reporting(lambda report: report.write(path))


def all_rows(report):
    assert sum(1 for _ in report.rows()) == len(CHECKS) * len(report.items)


def erasing(count):
    def run():
        shutil.copytree("whole", "run")
        erased, cost = timed(evalnest.erase, "run", lambda item: "customer 7." in item.query)
        shutil.rmtree("run")
        assert erased == 1
        return cost

    evalnest.evaluate_sync(items(count), CHECKS, journal="whole", keep=0)
    return run


def stored(read):
    """`read` gives the report of the journal in `run`."""

    def prepare(count):
        evalnest.evaluate_sync(items(count), CHECKS, journal="run", keep=0)
        return lambda: check(read().summary(), count)

    return Workload(prepare)


def loading_json(count):
    writing("report.json").prepare(count)()
    return lambda: check(evalnest.load_report("report.json").summary(), count)


def verifying(count):
    head = evalnest.evaluate_sync(items(count), CHECKS, journal="run", keep=0).info.audit_hash
    return lambda: evalnest.verify("run", head)


def comparing(count):
    given = items(count)
    base, new = (evalnest.evaluate_sync(given, CHECKS) for _ in range(2))

    def run():
        assert evalnest.compare(base, new).verdict != "fail"

    return run


WORKLOADS = {
    "Read JSON Lines": reading(samples.write_json_lines),
    "Read JSON": reading(write_json, "runs.json"),
    "Read CSV": reading(write_table, "runs.csv"),
    "Read YAML": reading(write_yaml, "runs.yaml", heaviness=50),
    **{
        f"Read the format `{form.__name__}`": reading(partial(write_format, form), heaviness=10)
        for form in (*formats.MESSAGE_FORMATS, *formats.TRACE_FORMATS)
    },
    **{
        f"Write `report.{suffix}`": writing(f"report.{suffix}")
        for suffix in ("html", "md", "pdf", "xml", "csv", "json")
    },
    "`report.rows()`": reporting(all_rows),
    "`load_report` of JSON": Workload(loading_json),
    "`load_report` of a journal": stored(lambda: evalnest.load_report("run")),
    "`load_report` of a journal, lazy": stored(lambda: evalnest.load_report("run", lazy=True)),
    "Erase one item from a journal": Workload(erasing),
    "`verify` a journal": Workload(verifying),
    "`compare` two reports": Workload(comparing),
}
