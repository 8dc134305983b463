"""Experiments: several agents on the same cases, each an ordinary run."""

import re
import secrets
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
from attrs import evolve, fields_dict

from evalnest.actors import RunStatistics
from evalnest.actors.ordering import Lockstep
from evalnest.actors.participants import Agent
from evalnest.actors.settings import BatchSettings, Inputs
from evalnest.actors.source import Sources, to_sources
from evalnest.analysis.comparison import ComparisonOptions
from evalnest.api.run import Run
from evalnest.model import InputError, UsageError
from evalnest.reports import Report
from evalnest.reports.comparison import Comparison

MANIFEST = "experiment.json"


class _Manifest(msgspec.Struct):
    runs: dict[str, str]
    version: Literal[1] = 1


class Experiment:
    """An experiment's runs. They work within `open` or `open_sync`, whose end cancels what is left."""

    def __init__(
        self, cases: Inputs, sources: Sources, agents: Mapping[str, Agent], options: dict[str, Any]
    ) -> None:
        self.runs = _runs(cases, sources, agents, options)
        self._journal, self._gate = options.get("journal"), options.get("gate")
        self._options = ComparisonOptions.from_mapping(options.get("compare_options"))

    @contextmanager
    def open_sync(self) -> Iterator[None]:
        with ExitStack() as stack:
            for run in self.runs.values():
                stack.enter_context(run)
            self._write_manifest()
            yield

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for run in self.runs.values():
                await stack.enter_async_context(run)
            self._write_manifest()
            yield

    def wait_sync(self, timeout: float) -> bool:
        return all(run.wait_sync(timeout) for run in self.runs.values())

    def statistics(self) -> RunStatistics:
        """The first run's, with the sources of every run."""
        each = {name: run.statistics() for name, run in self.runs.items()}
        sources = {f"{name}: {key}": source for name in each for key, source in each[name].sources.items()}
        return evolve(next(iter(each.values())), sources=sources)

    def compare(self, reports: Iterable[Report]) -> Comparison:
        return Comparison(dict(zip(self.runs, reports, strict=True)), self._options, self._gate)

    def _write_manifest(self) -> None:
        if self._journal is not None:
            Path(self._journal, MANIFEST).write_bytes(msgspec.json.encode(_Manifest(_folders(self.runs))))


async def experiment(
    cases: Inputs, sources: Sources = (), *, agents: Mapping[str, Agent], **options: Any
) -> Comparison:
    """Run each of `agents` on the cases, interleaved, and compare them. The first is the baseline.

    `options` are those of `evaluate`, and hold for each run. With `journal=`, each run has a subfolder of it.
    With `gate=`, each must pass it too. `comparison.runs[name].stats` is a run's report. Raises as
    `evaluate` does.
    """
    whole = Experiment(cases, sources, agents, options)
    async with whole.open():
        return whole.compare([await run.report() for run in whole.runs.values()])


def experiment_sync(
    cases: Inputs, sources: Sources = (), *, agents: Mapping[str, Agent], **options: Any
) -> Comparison:
    """`experiment` for scripts and notebooks."""
    whole = Experiment(cases, sources, agents, options)
    with whole.open_sync():
        return whole.compare([run.report_sync() for run in whole.runs.values()])


def experiment_folders(folder: Path) -> dict[str, Path]:
    """The folder of each run of a stored experiment, by name. Empty if `folder` holds no experiment."""
    if not (manifest := folder / MANIFEST).is_file():
        return {}
    try:
        runs = msgspec.json.decode(manifest.read_bytes(), type=_Manifest).runs
    except ValueError as error:
        raise InputError(f"{manifest}: {error}") from None
    return {name: folder / Path(subfolder).name for name, subfolder in runs.items()}


def _runs(
    cases: Inputs, sources: Sources, agents: Mapping[str, Agent], options: dict[str, Any]
) -> dict[str, Run]:
    if not (isinstance(agents, Mapping) and len(agents) > 1 and all(isinstance(n, str) for n in agents)):
        raise UsageError("agents must map two names or more to agents, as in {'old': old, 'new': new}")
    if taken := [name for name in ("agent", "subject", "baseline") if options.get(name) is not None]:
        raise UsageError(f"an experiment takes no {taken[0]}=; `agents` names its runs, the baseline first")
    if options.get("stop_early") and options.get("gate") is None:
        raise UsageError(
            "an experiment with no gate would stop each run at its first failure, too soon to compare them; "
            "give a gate such as Gate(min_pass_rate=0.9), or do not stop early"
        )
    if misplaced := [name for name in options if name in fields_dict(ComparisonOptions)]:
        raise UsageError(
            f"{misplaced[0]} is an option of compare; write compare_options={{{misplaced[0]!r}: ...}}"
        )
    journal = options.get("journal")
    folders = {} if journal is None else _folders(agents)
    options = options | {"agent": next(iter(agents.values()))}
    settings = BatchSettings(cases, to_sources(sources), **options)
    shared: dict[str, Any] = {
        "inputs": [cases] if not isinstance(cases, Iterable) else list(cases),
        # All take the cases in one order, also when they stop early.
        "seed": secrets.randbits(32) if settings.seed is None else settings.seed,
    }
    lockstep = Lockstep(len(agents), lead=max(settings.concurrency // settings.repetitions, 1))
    return {
        name: Run(
            evolve(
                settings,
                **shared,
                agent=agent,
                subject=name,
                journal=None if journal is None else Path(journal, folders[name]),
            ),
            streaming=False,
            lockstep=(lockstep, number),
        )
        for number, (name, agent) in enumerate(agents.items())
    }


def _folders(agents: Collection[str]) -> dict[str, str]:
    """A name such as "openai/gpt-4o" must not become a path."""
    folders = {name: re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] for name in agents}
    usable = {folder.lower() for folder in folders.values()} - {"", MANIFEST}
    if len(usable) < len(folders):
        raise UsageError(
            f"the agents' names must differ in their letters or digits: {', '.join(map(repr, agents))}"
        )
    return folders
