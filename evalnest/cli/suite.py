"""A suite: a Python file whose variables are the arguments of `evaluate`."""

import difflib
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]  # it ships no types
from attrs import evolve, fields

from evalnest.actors import CompiledSource
from evalnest.actors.settings import BatchSettings, Input
from evalnest.actors.source import to_sources
from evalnest.cli.batch import Batch
from evalnest.cli.screen import warn
from evalnest.metrics.catalogue import needs_judge
from evalnest.metrics.judged import Judge, Jury
from evalnest.model import Case, EvalnestError, InputError, Item, UsageError
from evalnest.model.errors import describe
from evalnest.reports import Gate, Report

# A variable may share an option's name by chance, as after `from asyncio import timeout`.
_KINDS: dict[str, tuple[Any, str]] = {
    "repetitions": (int, "a whole number"),
    "concurrency": (int, "a whole number"),
    "workers": (int, "a whole number"),
    "timeout": (int | float, "a number of seconds"),
    "gate": (Gate, "a Gate"),
    "title": (str, "text"),
    "subject": (str, "text"),
    "fingerprint": (str, "text"),
    "max_turns": (int, "a whole number"),
    "version": (str | int, "text"),
    "stop_early": (bool, "True or False"),
    "seed": (int, "a whole number"),
    "baseline": (str | PathLike | Report, "a report or its folder"),
    "compare_options": (dict, "a dict"),
    "parameters": (dict, "a dict"),
    "judge": (Judge | Jury, "a judge"),
    "journal": (str | PathLike, "a folder's path"),
    "sinks": (list | tuple, "a list of functions"),
}


def load_suite(path: Path) -> Batch:
    """The batch that the file defines. Raises as `open_suite` does."""
    with open_suite(path) as defined:
        names = ["agents", *[each.name for each in fields(BatchSettings) if each.kw_only]]
        if not isinstance(defined.get("agents"), dict):  # it may well be the Agents SDK
            names.remove("agents")
        inputs = _inputs(defined)
        if not isinstance(inputs, list):
            inputs = _read_lazily(inputs, path, str(path.absolute()))
        options = {name: defined[name] for name in names if name in defined}
        return Batch(inputs, to_sources(defined.get("sources", ())), options)


@contextmanager
def open_suite(path: Path) -> Iterator[dict[str, Any]]:
    """Runs the file, and gives its variables.

    An error, also from the block, becomes an `InputError` or `UsageError` that names the file and the line.
    """
    try:
        code = path.read_bytes()
    except OSError as error:
        advice = "give the path of a Python file, or start one with `evalnest init`"
        raise InputError(f"{path}: {error.strerror}; {advice}") from error
    file = str(path.absolute())
    module = sys.modules["__suite__"] = ModuleType("__suite__")
    module.__file__ = file
    cloudpickle.register_pickle_by_value(module)  # worker processes cannot import it
    sys.path.insert(0, str(Path(file).parent))  # as for `python suite.py`
    with _blaming(path, file):
        exec(compile(code, file, "exec"), vars(module))
        defined = {name: value for name, value in vars(module).items() if value is not None}
        if "sources" not in defined and "cases" not in defined:
            raise UsageError("it defines no `sources`; set it to a list of sources or of metrics")
        for name, (kind, wanted) in _KINDS.items():
            if name in defined and not isinstance(defined[name], kind):
                raise UsageError(f"`{name}` is {defined[name]!r:.60}; make it {wanted}, or rename it")
        yield defined


def selected(inputs: Iterable[Input], tags: Collection[str], ids: Collection[str]) -> list[Case | Item]:
    """The inputs with any of the tags or ids. Raises `UsageError` for one that no input has."""
    named: list[Case | Item] = []
    for number, given in enumerate(inputs, 1):
        given = Case(given) if isinstance(given, str) else given
        # A case without an id is named after its place in the whole list, as in a full run.
        named.append(
            evolve(given, id=f"case-{number}") if isinstance(given, Case) and given.id is None else given
        )
    for kind, wanted, known in [
        ("tag", tags, {tag for each in named for tag in each.tags}),
        ("id", ids, {str(each.id) for each in named}),
    ]:
        if missing := [name for name in wanted if name not in known]:
            near = difflib.get_close_matches(missing[0], known, cutoff=0.4)
            raise UsageError(
                f"no case has the {kind} {missing[0]!r}" + (f"; did you mean {near[0]!r}?" if near else "")
            )
    return [
        each
        for each in named
        if each.id in ids
        or not {*each.tags}.isdisjoint(tags)
        # A record that could not be read has lost its tags, so it may be one of those wanted.
        or (isinstance(each, Item) and each.unreadable is not None and not each.tags)
    ]


def warn_of_judges(batch: Batch) -> None:
    """Say where `--judge` does not reach. It serves only the metrics that cases name as text."""
    for source in batch.sources:
        if CompiledSource(source).judged:
            warn(f"warning: --judge and its options do not apply to {source.name!r}, which has its own judge")
    cases = (
        [each for each in batch.inputs if isinstance(each, Case)] if isinstance(batch.inputs, list) else []
    )
    with suppress(UsageError):  # the run reports a misspelt metric, with its case
        if not any(isinstance(spec, str) and needs_judge(spec) for case in cases for spec in case.metrics):
            warn("warning: --judge will not be used: no case names a metric that needs it")


def _inputs(defined: dict[str, Any]) -> Iterable[Any]:
    names = [name for name in ("cases", "items") if name in defined]
    if len(names) != 1:
        raise UsageError("define either `cases`, with an `agent` to run on them, or recorded `items`")
    given = defined[name := names[0]]
    if isinstance(given, Case | Item):
        return [given]
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise UsageError(f"`{name}` is {given!r:.60}; make it a list, or read a file with load_{name}(path)")
    if name == "cases" and "agent" not in defined and not isinstance(defined.get("agents"), dict):
        raise UsageError("it defines `cases` and no `agent`; define the function to run on them")
    # Recordings may be too many to hold. Cases are read whole, so that a bad one costs no agent call.
    return given if name == "items" and isinstance(given, Iterator) else list(given)


def _read_lazily(items: Iterable[Any], path: Path, file: str) -> Iterator[Any]:
    with _blaming(path, file):
        yield from items


@contextmanager
def _blaming(path: Path, file: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # a stray exit(0) must not look like a pass
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file
        ]
        cause = describe(error)
        if isinstance(error, SyntaxError) and error.filename == file and error.lineno:
            lines, cause = [error.lineno], f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            cause += '; put what only a script needs under `if __name__ == "__main__":`'
        kind: type[EvalnestError] = UsageError if isinstance(error, UsageError) else InputError
        raise kind(f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}") from error
