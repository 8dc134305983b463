"""The source `case`: the checks that each case names for itself."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import filterfalse
from typing import Any

from evalnest.actors.participants import describe_case, unchecked_state
from evalnest.actors.source import CaseSource, Source
from evalnest.metrics.catalogue import checks_state, fitting, needs_judge, replaced_defaults, resolve
from evalnest.metrics.code.unchecked import version_mark
from evalnest.model import Case, Item, Metric, UsageError
from evalnest.stats.metrics import CASE_SOURCE


def case_source(
    cases: Iterable[Case], repetitions: int, judge: Any, shared: Sequence[Source]
) -> CaseSource | None:
    """None if no case has metrics. Raises `UsageError`, naming the case, for one that cannot be built.

    In a run with no `shared` source, each case's expectations are checked too.
    """

    @cache
    def marks() -> tuple[str, ...]:
        binding = [source for source in shared if source.required and source.sample == 1]
        return tuple(version_mark(metric.fingerprint) for source in binding for metric in source.metrics)

    def is_shared(given: Any) -> bool:
        """Whether it stands in for a metric that every item of this run is held to."""
        is_stand_in = isinstance(given, str) and given.startswith("unchecked:") and "@" in given
        return is_stand_in and given.endswith(marks())

    built: dict[object, Sequence[Metric]] = {}
    known: dict[str, Metric] = {}
    numbers: dict[tuple[object, ...], int] = {}
    variants: list[Source] = []
    variant_at: list[int | None] = []
    for case in cases:
        wanted = (*filterfalse(is_shared, case.metrics), *(() if shared else default_checks(case, known)))
        names = tuple(given if isinstance(given, str) else id(given) for given in wanted)
        if names and names not in numbers:
            for name, given in zip(names, wanted, strict=True):
                if name not in built:
                    built[name] = _build(given, judge, case)
            numbers[names] = len(variants)
            variants.append(Source(CASE_SOURCE, [built[name] for name in names]))
        variant_at.append(numbers.get(names))
    if not variants:
        return None
    metrics = list(built.values())
    return CaseSource(CASE_SOURCE, metrics, variants=variants, variant_at=variant_at, repetitions=repetitions)


def check_expected_states(cases: Sequence[Case], own: CaseSource | None, *, shared: bool) -> None:
    """Raise `UsageError` for an `expected_state` that nothing checks. `shared` says that a source does."""
    checked = [checks_state(variant.metrics) for variant in own.variants] if own else []
    for number, case in enumerate(cases):
        if case.expected_state is not None and not shared:
            variant = own.variant_at[number] if own else None
            if variant is None or not checked[variant]:
                raise unchecked_state(case)


def default_checks(case: Case, known: dict[str, Metric]) -> list[Metric]:
    """A check for each expectation that the case names no check of. Cases share the `known` ones."""
    named = replaced_defaults(case.metrics)
    expecting = Item(
        expected_output=case.expected_output,
        references=case.references,
        expected_calls=case.expected_calls,
        expected_state=case.expected_state,
    )
    checks = [check for check in fitting([expecting]) if check.name not in {*named, "non_empty"}]
    return [known.setdefault(check.name, check) for check in checks]


def _build(given: Any, judge: Any, case: Case) -> Sequence[Metric]:
    try:
        if not isinstance(given, str):
            return Source(CASE_SOURCE, given).metrics
        if judge is None and needs_judge(given):
            raise UsageError(f"{given!r:.60} needs a judge; give judge=..., or --judge MODEL")
        return resolve(given, judge)
    except UsageError as error:
        raise UsageError(f"{describe_case(case)}: {error}") from None
