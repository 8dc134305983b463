"""Load a report that was saved as JSON."""

from os import PathLike
from pathlib import Path
from typing import Any

from attrs import evolve

from evalnest.analysis.gate import Gate
from evalnest.model import InputError, ItemResult, RunInfo, SourceResult
from evalnest.model.codec import from_data, parse
from evalnest.model.errors import describe
from evalnest.reports.render.json_file import REPORT_FORMAT, VERSION
from evalnest.reports.report import Report


def read_json(path: str | PathLike[str]) -> Report:
    """Load a report that `write` saved as JSON. Raises `InputError` for any other file."""
    try:
        data = parse(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(data, dict) or data.get("format") != REPORT_FORMAT:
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
