"""Batches: `evaluate`, `evaluate_sync` and `open_run`."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, TypedDict, Unpack

from attrs import evolve

from evalnest.actors import Ledger, Pipeline, RunCase
from evalnest.actors.agent import Agent
from evalnest.actors.redacting import Redact
from evalnest.actors.sinks import Sink
from evalnest.actors.source import Sources, to_sources
from evalnest.api.inputs import Input, Inputs
from evalnest.api.session import Folder, Session, new_run_info
from evalnest.api.stored import StoredResults, check_resumable
from evalnest.journal import JournalReader, JournalWriter, StoredItem
from evalnest.kernel import Log, Reader, Ref, dispatch
from evalnest.model import Case, Item, UsageError
from evalnest.model.events import Event, EventsMissed
from evalnest.model.fingerprint import fingerprint as fingerprint_of
from evalnest.model.splitting import Split
from evalnest.reports import Gate, Report

Given = Iterable[Input] | Case | Item


class Options(TypedDict, total=False):
    """The keyword arguments of `evaluate`, `evaluate_sync` and `open_run`."""

    agent: Agent | None
    repetitions: int
    concurrency: int
    """How many agent calls run at once. By default 8."""
    timeout: float
    """Seconds for one agent call. By default 600."""
    split: Split
    gate: Gate | None
    title: str | None
    subject: str | None
    redact: Redact | None
    sinks: Sequence[Sink]
    journal: Folder | None
    resume: bool
    fingerprint: str | None
    """Stands for the inputs in the journal, so that a lazy iterable need not be read ahead to digest it."""
    keep: int | None
    """Hold only this many results in memory. The numbers still cover all, and a journal supplies the rest."""
    cluster: Any
    """The address of a Dask scheduler, or a `distributed.Client`, on whose workers the batch runs."""
    workers: int | None
    """Run the batch in this many processes on this machine."""


class Run(Session):
    """A batch in progress. Iterate it for events. Leaving its block cancels whatever is left."""

    def __init__(
        self,
        inputs: Given,
        sources: Sources,
        *,
        streaming: bool,
        agent: Agent | None = None,
        repetitions: int = 1,
        concurrency: int = 8,
        timeout: float = 600.0,
        split: Split = None,
        gate: Gate | None = None,
        title: str | None = None,
        subject: str | None = None,
        redact: Redact | None = None,
        sinks: Sequence[Sink] = (),
        journal: Folder | None = None,
        resume: bool = False,
        fingerprint: str | None = None,
        keep: int | None = None,
        cluster: Any = None,
        workers: int | None = None,
    ) -> None:
        listed = to_sources(sources)
        _check(bool(listed), "there is nothing to evaluate with; give at least one source or metric")
        _check(type(repetitions) is int and repetitions >= 1, f"{repetitions=}; give a whole number from 1")
        _check(type(concurrency) is int and concurrency >= 1, f"{concurrency=}; give a whole number from 1")
        _check(timeout > 0, f"{timeout=}; give a number of seconds above 0")
        _check(keep is None or (type(keep) is int and keep >= 0), f"{keep=}; give a whole number from 0")
        _check(agent is not None or repetitions == 1, "repetitions need an agent to repeat; give agent=...")
        _check(journal is not None or not resume, "resume=True needs the journal to resume; give journal=...")
        _check(gate is None or isinstance(gate, Gate), f"{gate=} is no Gate; write Gate(min_pass_rate=0.9)")
        limit = None if keep is None else 4096
        pipeline = Pipeline(
            listed,
            new_run_info(title, subject),
            ledger=Ledger(keep),
            events=Log[Event](EventsMissed, limit, lossless=True) if streaming or sinks else None,
            split=split,
            redact=redact,
            sinks=sinks,
            gate=gate,
        )
        super().__init__(pipeline, journal)
        caller = None
        if agent is not None:
            caller = pipeline.add_runner(
                agent, concurrency=concurrency, timeout=timeout, repetitions=repetitions
            )
        self._inputs = Inputs(inputs, caller, repetitions)
        self._resume, self._fingerprint, self._keep = resume, fingerprint, keep
        self._settings = {"repetitions": str(repetitions), "split": fingerprint_of(split)}
        self._settings["sampling"] = fingerprint_of({s.name: s.sample for s in listed if s.sample != 1})
        self._stored: Iterator[StoredItem] | None = None
        self._fed = 0
        self._reader = super().events() if streaming else None
        self._iterated = False
        self._cluster = None
        if cluster is not None or workers is not None:
            from evalnest.api.cluster import Cluster

            self._cluster = Cluster(cluster, workers)

    def __aiter__(self) -> AsyncIterator[Event]:
        """The run's own cursor: a second loop goes on where the first one left off."""
        return self._own_reader()

    def __iter__(self) -> Iterator[Event]:
        return self._own_reader()

    def events(self, after: int = 0) -> Reader[Event]:
        reader = super().events(after)
        if not self._iterated:
            self._stop_reading()  # the caller reads through cursors of its own
        return reader

    async def report(self) -> Report:
        """Wait for the end. After the block was left early, this is the partial report."""
        self._stop_reading()
        await self._ended.wait()
        return self._final

    def report_sync(self) -> Report:
        self._stop_reading()
        self._ended.wait_sync()
        return self._final

    def wait_sync(self, timeout: float | None = None) -> bool:
        """Block until the run ends. Returns False if `timeout` seconds pass first."""
        self._stop_reading()
        return self._ended.wait_sync(timeout)

    @cached_property
    def _final(self) -> Report:
        self._raise_failure()
        report = self.snapshot()
        if self._keep is not None and self._journal is not None:
            items = StoredResults(JournalReader(self._journal), self._pipeline.ledger)
            return Report(items, report.sources, report.info, gate=report.gate, tally=report.tally)
        return report

    def _own_reader(self) -> Reader[Event]:
        assert self._reader is not None
        self._iterated = True
        return self._reader

    def _stop_reading(self) -> None:
        """The run waits for slow readers, and must not wait for one that is itself waiting for the run."""
        if self._reader is not None:
            self._reader.close()

    def _open_journal(self, folder: Folder) -> None:
        inputs = {"inputs": self._fingerprint or self._inputs.digest(), **self._settings}
        pipeline = self._pipeline
        with JournalWriter(folder, append=self._resume).closed_on_error() as journal:
            if journal.earlier is not None:
                before = journal.earlier.manifest()
                check_resumable(folder, before, evolve(pipeline.manifest(), inputs=inputs))
                pipeline.info = evolve(pipeline.info, id=before.info.id, started=before.info.started)
                self._stored = journal.earlier.items()
            pipeline.record_to(journal, inputs)

    def _surroundings(self) -> AbstractAsyncContextManager[None]:
        return self._cluster.serving(self._pipeline) if self._cluster else super()._surroundings()

    async def _feed(self) -> bool:
        return await (self._cluster.unless_lost(self._feed_all) if self._cluster else self._feed_all())

    async def _feed_all(self) -> bool:
        messages = self._inputs.messages(self._stored or ())
        if self._inputs.lazy or self._stored is not None:
            await dispatch(self._feed_from_thread, messages)  # reading may block
        else:
            for message in messages:
                await self._receiver(message).send(message)
                self._fed += 1
        await self._pipeline.settle(lambda: self._fed)
        return True

    def _feed_from_thread(self, messages: Iterable[object]) -> None:
        for message in messages:
            self._receiver(message).send_sync(message)
            self._fed += 1

    def _receiver(self, message: object) -> Ref[Any]:
        runner = self._pipeline.runner
        return runner.ref if runner and isinstance(message, RunCase) else self._pipeline.splitter.ref


def open_run(inputs: Given, sources: Sources, **options: Unpack[Options]) -> Run:
    """A batch whose results can be watched: `async with open_run(...) as run`, then `async for event in run`.

    Misuse raises `UsageError` here, before any agent call.
    """
    return Run(inputs, sources, streaming=True, **options)


async def evaluate(inputs: Given, sources: Sources, **options: Unpack[Options]) -> Report:
    """Score recorded items, or run `agent` on cases and score the runs. Works on asyncio and trio.

    A failing agent or source is a result, not an exception. Cancelling the call stops everything.
    Raises `UsageError` for misuse, and `JournalError` if the journal cannot be opened or written.
    """
    async with Run(inputs, sources, streaming=False, **options) as run:
        return await run.report()


def evaluate_sync(inputs: Given, sources: Sources, **options: Unpack[Options]) -> Report:
    """`evaluate` for scripts and notebooks. Async agents and metrics run on one private asyncio loop."""
    with Run(inputs, sources, streaming=False, **options) as run:
        return run.report_sync()


def _check(holds: bool, problem: str) -> None:
    if not holds:
        raise UsageError(problem)
