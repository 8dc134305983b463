"""Experiments: several agents on the same cases, each an ordinary run."""

import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any, Literal

import msgspec
from attrs import evolve

from evalnest.actors.ordering import Lockstep
from evalnest.actors.participants import Agent
from evalnest.actors.settings import BatchSettings, Inputs
from evalnest.actors.source import Sources, to_sources
from evalnest.api.run import Run
from evalnest.model import InputError, UsageError
from evalnest.reports.comparison import Comparison, compare

MANIFEST = "experiment.json"


class _Manifest(msgspec.Struct):
    runs: dict[str, str]
    version: Literal[1] = 1


async def experiment(
    cases: Inputs, sources: Sources = (), *, agents: Mapping[str, Agent], **options: Any
) -> Comparison:
    """Run each of `agents` on the cases, interleaved, and compare them. The first is the baseline.

    `options` are those of `evaluate`, and hold for each run. With `journal=`, each run has a subfolder of it.
    `comparison.runs[name].stats` is a run's report. Raises as `evaluate` does.
    """
    runs = _runs(cases, sources, agents, options)
    async with AsyncExitStack() as stack:
        for run in runs.values():
            await stack.enter_async_context(run)
        _write_manifest(options.get("journal"), agents)
        return compare({name: await run.report() for name, run in runs.items()})


def experiment_sync(
    cases: Inputs, sources: Sources = (), *, agents: Mapping[str, Agent], **options: Any
) -> Comparison:
    """`experiment` for scripts and notebooks."""
    runs = _runs(cases, sources, agents, options)
    with ExitStack() as stack:
        for run in runs.values():
            stack.enter_context(run)
        _write_manifest(options.get("journal"), agents)
        return compare({name: run.report_sync() for name, run in runs.items()})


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
    if (
        not isinstance(agents, Mapping)
        or len(agents) < 2
        or not all(isinstance(name, str) for name in agents)
    ):
        raise UsageError("agents must map two names or more to agents, as in {'old': old, 'new': new}")
    if taken := {"agent", "subject", "baseline"} & {
        name for name, value in options.items() if value is not None
    }:
        raise UsageError(
            f"an experiment takes no {taken.pop()}=; `agents` names its runs, the baseline first"
        )
    folders, journal = _folders(agents), options.get("journal")
    settings = BatchSettings(cases, to_sources(sources), **options | {"agent": next(iter(agents.values()))})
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
                journal=journal and Path(journal, folders[name]),
            ),
            streaming=False,
            lockstep=(lockstep, number),
        )
        for number, (name, agent) in enumerate(agents.items())
    }


def _folders(agents: Mapping[str, Agent]) -> dict[str, str]:
    """A name such as "openai/gpt-4o" must not become a path."""
    folders = {name: re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] for name in agents}
    if "" in folders.values() or len({folder.lower() for folder in folders.values()} - {MANIFEST}) < len(
        folders
    ):
        raise UsageError(
            f"the agents' names must differ in their letters or digits: {', '.join(map(repr, agents))}"
        )
    return folders


def _write_manifest(journal: Any, agents: Mapping[str, Agent]) -> None:
    if journal is not None:
        Path(journal, MANIFEST).write_bytes(msgspec.json.encode(_Manifest(_folders(agents))))
