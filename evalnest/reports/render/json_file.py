"""The whole report as one JSON document, with an item on each line, and back."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from attrs import evolve

from evalnest.analysis.comparison import Comparison
from evalnest.analysis.gate import Gate
from evalnest.model import InputError, ItemResult, RunInfo, SourceResult
from evalnest.model.codec import from_data, parse, to_data, to_json
from evalnest.model.errors import describe
from evalnest.reports.report import Report

VERSION = 1
"""Raise it for any change that would make an older reader misread a file."""
_REPORT, _COMPARISON = "evalnest.report", "evalnest.comparison"


def render(subject: Report | Comparison) -> Iterator[str]:
    if isinstance(subject, Comparison):
        yield json.dumps({"format": _COMPARISON, "version": VERSION, "summary": subject.summary()}, indent=2)
        yield "\n"
        return
    head = {
        "format": _REPORT,
        "version": VERSION,
        "info": to_data(subject.info),
        "gate": to_data(subject.gate),
        "summary": subject.summary(),
        "sources": [to_data(source) for source in subject.sources.values()],
    }
    yield json.dumps(head, indent=2, default=float).removesuffix("\n}") + ',\n  "items": ['
    separator = "\n"
    for result in subject.items:
        yield separator + _standard(to_json(result))
        separator = ",\n"
    yield "\n  ]\n}\n"


def _standard(text: str) -> str:
    """Users' metadata may hold NaN or an infinity, which JSON does not have. They become strings."""
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=str), separators=(",", ":"))
    return text


def read_json(path: str | PathLike[str]) -> Report:
    """Load a report that `write` saved as JSON. Raises `InputError` for any other file."""
    try:
        data = parse(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(data, dict) or data.get("format") != _REPORT:
        raise InputError(f"{path} is not an evalnest report; save one with report.write('report.json')")
    if (version := data.get("version")) != VERSION:
        raise InputError(
            f"{path} has report format version {version!r}, and this evalnest reads version {VERSION}; "
            "upgrade evalnest to read it"
        )
    try:
        return _report(data)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged report: {describe(error)}") from error


def _report(data: dict[str, Any]) -> Report:
    info, items = from_data(data["info"], RunInfo), data["items"]
    for index, item in enumerate(items):  # in place, so that both forms are never held whole
        items[index] = from_data(item, ItemResult)
    # The numbers are worked out afresh, so a file that lacks some of its items must not pass on the rest.
    if len(items) != data["summary"]["items"]:
        info = evolve(info, complete=False)
    sources = [from_data(source, SourceResult) for source in data["sources"]]
    gate = None if data["gate"] is None else from_data(data["gate"], Gate)
    return Report(items, {source.name: source for source in sources}, info, gate=gate)
