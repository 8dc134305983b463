"""Every built-in metric, preset and benchmark by the name that follows `-m`."""

import difflib
import functools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from evalnest.metrics.code.defaults import fitting
from evalnest.metrics.code.entries import ENTRIES as CODE_ENTRIES
from evalnest.metrics.code.state import checks_state
from evalnest.metrics.entry import CatalogueEntry
from evalnest.model import Metric, UsageError
from evalnest.model.metric import Check

__all__ = [
    "as_text",
    "checks_state",
    "entries",
    "fitting",
    "needs_judge",
    "replaced_defaults",
    "resolve",
    "specs_by_fingerprint",
]
_EXPECTATIONS = {"expected_output", "expected_calls", "expected_state"}
_REFERENCE_DEFAULTS = ("contains", "equals")


def entries() -> tuple[CatalogueEntry, ...]:
    """Code metrics, judged metrics, presets, then benchmarks."""
    from evalnest.metrics.judged.entries import ENTRIES as JUDGED_ENTRIES
    from evalnest.providers.local.entry import ENTRY as SUPPORTED

    kinds = ["code", "judged", "preset", "benchmark"]
    return tuple(
        sorted((*CODE_ENTRIES, SUPPORTED, *JUDGED_ENTRIES), key=lambda entry: kinds.index(entry.kind))
    )


def needs_judge(spec: str) -> bool:
    """Whether `resolve` needs a judge for this text. Raises `UsageError` for an unknown name."""
    return _parse(spec)[0].judged


def resolve(spec: str, judge: Any = None) -> list[Metric]:
    """The metrics that a text such as `tool_success`, `contains:booked` or `benchmark:telemetry` names.

    Raises `UsageError` for an unknown name, a bad argument or a missing judge.
    """
    entry, arguments = _parse(spec)
    if entry.judged and judge is None:
        raise UsageError(f"{entry.name} needs a judge; name its model with --judge MODEL")
    try:
        built = entry.build(judge, *arguments) if entry.judged else entry.build(*arguments)
    except UsageError as error:
        raise UsageError(f"{spec}: {error}") from error
    return [built] if isinstance(built, Metric) else list(built)


def replaced_defaults(checks: Iterable[Any]) -> set[str]:
    """The names of those of a case's `metrics` that take a default's place, by reading its expectation.

    `contains:booked` does not: it has a text of its own.
    """
    names, defaults = set(), set()
    for check in checks:
        if isinstance(check, str):
            name, _, argument = map(str.strip, check.partition(":"))
            if name == "default":
                defaults.add(argument)
            elif not (argument and name in ("contains", "equals")):
                names.add(name)
        elif not isinstance(check, Check) or check.reads is None or check.reads & _EXPECTATIONS:
            names.add(getattr(check, "name", ""))
    if names and names & _reference_metrics():
        names.update(_REFERENCE_DEFAULTS)
    return names | defaults


@functools.cache
def _reference_metrics() -> set[str]:
    """The names of the metrics that compare a response with its reference."""
    graders = (entry for entry in entries() if {"response", "expected_output"} <= {*entry.needs})
    return {*_REFERENCE_DEFAULTS, *(entry.name for entry in graders if entry.kind in ("code", "judged"))}


def as_text(check: Any) -> str:
    """One of a case's `metrics`, as a file can hold it. What `-m` cannot say becomes `unchecked:NAME`."""
    if isinstance(check, str):
        return check
    if isinstance(check, Check) and (spec := _spec_of(check)):
        return spec
    return f"unchecked:{getattr(check, 'name', None) or getattr(check, '__name__', type(check).__name__)}"


@functools.cache
def specs_by_fingerprint() -> Mapping[str, str]:
    """The text of `-m` for the default checks, and for each code metric that was given no argument."""
    plain: dict[str, Metric] = {}
    for entry in CODE_ENTRIES:
        if (entry.argument or "[").startswith("["):
            (plain[entry.name],) = resolve(entry.name)
    specs = {metric.fingerprint: name for name, metric in plain.items()}
    for check in fitting((), more=True):
        # A default excuses a run that records no calls. The plain check does not, so it is preferred.
        same = plain.get(check.name)
        is_plain = isinstance(check, Check) and isinstance(same, Check) and check.settings[0] == same.settings
        specs[check.fingerprint] = check.name if is_plain else f"default:{check.name}"
    return specs


@functools.lru_cache(maxsize=256)
def _spec_of(check: Check) -> str | None:
    """Most checks take their first setting after the colon. A guess counts if it builds the same check."""
    entry = next((each for each in CODE_ENTRIES if each.name == check.name), None)
    if entry is None:
        return None
    first = check.settings[0] if isinstance(check.settings, tuple) else check.settings
    argument = ",".join(map(str, first if isinstance(first, tuple | list) else [first]))
    guesses = [[argument]] if entry.argument and argument and first is not None else []
    for arguments in guesses + ([[]] if (entry.argument or "[").startswith("[") else []):
        with suppress(UsageError):
            if isinstance(built := entry.build(*arguments), Check) and built.settings == check.settings:
                return ":".join([check.name, *arguments])
    return None


def _parse(spec: str) -> tuple[CatalogueEntry, tuple[str, ...]]:
    """The entry, and the text after its name if there is any."""
    parts = spec.split(":")
    length = 2 if parts[0].strip() == "benchmark" else 1
    entry = _find(":".join(part.strip() for part in parts[:length]))
    argument = ":".join(parts[length:])
    if entry.argument is None:
        if argument:
            raise UsageError(f"{entry.name} takes no argument; leave out ':{argument}'")
    elif not argument and (len(parts) > length or not entry.argument.startswith("[")):
        # A bare colon is often an empty shell variable, and must not turn into another check.
        raise UsageError(f"{entry.name} needs text after a colon; write {entry.name}:{entry.argument}")
    return entry, (argument,) if argument else ()


def _find(name: str) -> CatalogueEntry:
    known = {entry.name: entry for entry in CODE_ENTRIES}
    if name not in known:
        known = {entry.name: entry for entry in entries()}
    if name in known:
        return known[name]
    spellings = {full.removeprefix("benchmark:"): full for full in known} | {full: full for full in known}
    near = difflib.get_close_matches(name.lower(), spellings, n=1)
    hint = f"did you mean {spellings[near[0]]!r}? " if near else ""
    raise UsageError(f"there is no metric named {name!r}; {hint}`evalnest metrics` lists them all")
