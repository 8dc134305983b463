"""The source `case`: the checks that each case names for itself."""

from collections.abc import Sequence
from typing import Any

from evalnest.actors.source import CaseSource, Source
from evalnest.metrics.catalogue import needs_judge, resolve
from evalnest.model import Case, Metric, UsageError

NAME = "case"


def case_source(cases: Sequence[Case], repetitions: int, judge: Any) -> CaseSource | None:
    """None if no case has metrics. Raises `UsageError`, naming the case, for one that cannot be built."""
    built: dict[object, Sequence[Metric]] = {}
    numbers: dict[tuple[object, ...], int] = {}
    variants: list[Source] = []
    variant_at: list[int | None] = []
    for case in cases:
        names = tuple(given if isinstance(given, str) else id(given) for given in case.metrics)
        if names and names not in numbers:
            for name, given in zip(names, case.metrics, strict=True):
                if name not in built:
                    built[name] = _build(given, judge, case)
            numbers[names] = len(variants)
            variants.append(Source(NAME, [built[name] for name in names]))
        variant_at += [numbers.get(names)] * repetitions
    return (
        CaseSource(NAME, list(built.values()), variants=variants, variant_at=variant_at) if variants else None
    )


def describe_case(case: Case) -> str:
    return f"{case.origin + ': ' if case.origin else ''}case {case.id or case.query or case.goal!r:.60}"


def _build(given: Any, judge: Any, case: Case) -> Sequence[Metric]:
    try:
        if not isinstance(given, str):
            return Source(NAME, given).metrics
        if judge is None and needs_judge(given):
            raise UsageError(f"{given!r:.60} needs a judge; give judge=..., or --judge MODEL")
        return resolve(given, judge)
    except UsageError as error:
        raise UsageError(f"{describe_case(case)}: {error}") from None
