"""A run's failures as cases to run again."""

import logging
from collections.abc import Iterable

from attrs import evolve

from evalnest.actors.pipeline import Folder
from evalnest.api.stored import load_report
from evalnest.formatting import count
from evalnest.model import Case, ItemResult, Verdict
from evalnest.reports import Report

log = logging.getLogger("evalnest")


def export_failures(results: Report | Folder, path: Folder) -> int:
    """Write the failed cases of a report or journal, for `load_cases`. Returns how many.

    A case that failed in several repetitions is written once. Items with no query are left out, with a
    warning.
    """
    from evalnest.datasets import write_cases

    report = results if isinstance(results, Report) else load_report(results, lazy=True)
    cases, lost = cases_of(result for result in report.items if result.verdict is Verdict.FAIL)
    write_cases(cases, path)
    if lost:
        log.warning("left out %s with no query to run again", count(lost, "failed item"))
    return len(cases)


def cases_of(results: Iterable[ItemResult]) -> tuple[list[Case], int]:
    """Each case once, and the number of items that have nothing to run again."""
    from evalnest.datasets.cases import as_case

    cases: dict[object, Case] = {}
    lost = 0
    for position, result in enumerate(results):
        item = result.item
        if item.query is None and not item.goal:
            lost += 1
        elif (key := item.case or position) not in cases:
            # `-m field:PATH` names its score after the column that it read.
            scored = {name.rpartition(":")[2] for name in result.scores}
            kept = {name: value for name, value in item.metadata.items() if name not in scored}
            cases[key] = as_case(evolve(item, metadata=kept))
    return list(cases.values()), lost
