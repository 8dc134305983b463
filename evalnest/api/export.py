"""A run's failures as cases to run again."""

import logging
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from evalnest.actors.pipeline import Folder
from evalnest.api.stored import load_report
from evalnest.formatting import count
from evalnest.model import Case, ItemResult, SourceResult, Verdict
from evalnest.model.item import CASE_METRICS
from evalnest.reports import Report
from evalnest.stats.metrics import CASE_SOURCE

log = logging.getLogger("evalnest")


def export_failures(results: Report | Folder, path: Folder) -> int:
    """Write the failed cases of a report or journal, for `load_cases`. Returns how many.

    Each case names the checks that failed it. One that failed in several repetitions is written once.
    Items with no query are left out, with a warning.
    """
    from evalnest.datasets import write_cases

    report = results if isinstance(results, Report) else load_report(results, lazy=True)
    failed = (result for result in report.items if result.verdict is Verdict.FAIL)
    cases, lost = cases_of(failed, report.sources)
    write_cases(cases, path)
    if lost:
        log.warning("left out %s with no query to run again", count(lost, "failed item"))
    return len(cases)


def cases_of(results: Iterable[ItemResult], sources: Mapping[str, SourceResult]) -> tuple[list[Case], int]:
    """Each case once, and the number of items that have nothing to run again."""
    from evalnest.datasets.cases import as_case

    cases: dict[object, Case] = {}
    lost = 0
    for position, result in enumerate(results):
        item = result.item
        if item.query is None and not item.goal:
            lost += 1
            continue
        if (key := item.case or position) not in cases:
            # `-m field:PATH` names its score after the column that it read.
            scored = {name.rpartition(":")[2] for name in result.scores}
            kept = {name: value for name, value in item.metadata.items() if name not in scored}
            cases[key] = as_case(evolve(item, metadata=kept))
        case = cases[key]
        checks = dict.fromkeys(_failed_checks(result, case, sources))
        if added := [check for check in checks if check not in case.metrics]:
            cases[key] = evolve(case, metrics=(*case.metrics, *added))
    return list(cases.values()), lost


def _failed_checks(result: ItemResult, case: Case, sources: Mapping[str, SourceResult]) -> Iterator[str]:
    """The checks that failed the item, besides its case's own, as the text of `-m`."""
    from evalnest.actors.cases import default_checks
    from evalnest.metrics.catalogue import specs_by_fingerprint

    if result.item.error is not None:  # A crash fails every metric, though none has a score.
        for each in sources.values():
            if each.required and each.name != CASE_SOURCE:
                yield from (_as_text(key, key.partition(":")[2], each) for key in each.metrics)
        return
    for key, score in result.scores.items():
        if score.verdict is not Verdict.FAIL:
            continue
        source = key.partition(":")[0]
        if source == CASE_SOURCE:
            defaults = [] if len(sources) > 1 else default_checks(case, {})
            found = [specs_by_fingerprint()[each.fingerprint] for each in defaults if each.name == score.name]
            if found or CASE_METRICS in result.item.metadata:
                yield from found
                continue
        yield _as_text(key, score.name, sources.get(source) or SourceResult(name=source))


def _as_text(key: str, name: str, source: SourceResult) -> str:
    from evalnest.metrics.catalogue import specs_by_fingerprint
    from evalnest.metrics.code.unchecked import version_mark

    # An evaluator may name its scores only as it answers. It is then the source's only metric, or unknown.
    versions = [source.metrics[key]] if key in source.metrics else list(source.metrics.values())
    if len(versions) != 1:
        return f"unchecked:{name}"
    spec = source.specs.get(versions[0]) or specs_by_fingerprint().get(versions[0])
    if spec is None:
        return f"unchecked:{name}{version_mark(versions[0])}"
    # A recorded score was the old run's, and no new run has one.
    return f"unchecked:{name}" if spec.partition(":")[0].strip() == "field" else spec
