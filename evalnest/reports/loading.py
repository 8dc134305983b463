"""Load a report that was saved as JSON."""

from os import PathLike
from pathlib import Path
from typing import Any

from attrs import evolve

from evalnest.analysis.gate import Finding, Gate
from evalnest.model import InputError, ItemResult, RunInfo, SourceResult
from evalnest.model.codec import from_data, parse
from evalnest.model.errors import describe
from evalnest.reports.merged import MergedReport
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
    if (version := data.get("version")) not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has report format version {version!r}, and this evalnest reads up to {VERSION}; "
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
    whole = len(items) == data["summary"]["items"]
    if not whole:
        info = evolve(info, complete=False, stopped_early=None)
    sources = {source["name"]: from_data(source, SourceResult) for source in data["sources"]}
    if data["gate"] is not None:
        return Report(items, sources, info, gate=from_data(data["gate"], Gate))
    if whole and (findings := data.get("findings") or _findings_of_tests(data["summary"])):
        return MergedReport(items, sources, info, [from_data(finding, Finding) for finding in findings])
    return Report(items, sources, info)


def _findings_of_tests(summary: dict[str, Any]) -> list[Any]:
    """In version 1, the findings of pytest's gates are only in the summary, each after its test's id."""
    findings: list[Any] = summary["gate"]
    return findings if any("::" in finding["text"].partition(": ")[0] for finding in findings) else []
