"""Batches: `evaluate`, `evaluate_sync` and `open_run`."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from evalnest.actors.batch import BatchPipeline
from evalnest.actors.ordering import Lockstep
from evalnest.actors.settings import BatchSettings
from evalnest.api.handle import PipelineHandle
from evalnest.api.stored import ResumedReport, load_report, stored_report
from evalnest.journal import ItemFilter, JournalReader
from evalnest.kernel import Reader
from evalnest.model import UsageError
from evalnest.model.events import Event
from evalnest.reports import Report

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class Run(PipelineHandle[BatchPipeline]):
    """A batch in progress. Iterate it for events. Leaving its block cancels whatever is left."""

    def __init__(
        self, settings: BatchSettings, *, streaming: bool, lockstep: tuple[Lockstep, int] | None = None
    ) -> None:
        if settings.compare_options and settings.baseline is None and lockstep is None:
            raise UsageError(
                "a margin or a limit of a comparison needs a run to compare with; give a baseline"
            )
        self._cluster, factories = None, dict[str, Any]()
        if settings.cluster is not None or settings.workers is not None:
            from evalnest.providers.dask.cluster import Cluster  # Dask is an extra

            self._cluster = cluster = Cluster(
                settings.cluster, settings.workers, redacting=bool(settings.redact)
            )
            factories = {"runner": cluster.runner, "evaluator": cluster.evaluator}
        pipeline = BatchPipeline
        if settings.stop_early or settings.baseline is not None or lockstep is not None:
            from evalnest.actors.stepwise import StepwisePipeline  # most runs need no comparison loaded

            given = settings.baseline
            baseline = given if isinstance(given, Report | None) else load_report(given, lazy=True)
            pipeline, factories = StepwisePipeline, factories | {"baseline": baseline, "lockstep": lockstep}
        super().__init__(pipeline(settings, streaming=streaming, **factories))
        self._reader = super().events() if streaming else None
        self._iterated = False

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
        pipeline, kept_few = self._pipeline, self._pipeline.settings.keep is not None
        if pipeline.journal is not None and kept_few:
            return stored_report(JournalReader(pipeline.journal), ItemFilter(), lazy=True)
        if pipeline.journal is not None and pipeline.finished_before:
            return ResumedReport(JournalReader(pipeline.journal))
        return self.snapshot()

    def _own_reader(self) -> Reader[Event]:
        assert self._reader is not None
        self._iterated = True
        return self._reader

    def _stop_reading(self) -> None:
        """The run waits for slow readers, and must not wait for one that is itself waiting for the run."""
        if self._reader is not None:
            self._reader.close()

    async def _run(self) -> None:
        await (self._cluster.serve(super()._run) if self._cluster else super()._run())


def _with_parameters_of(
    settings: Callable[Parameters, object],
) -> Callable[[Callable[..., Returned]], Callable[Parameters, Returned]]:
    """The options are declared once, and `help()` and editors show them on each function that takes them."""

    def decorate(function: Any) -> Any:
        returned = inspect.signature(function).return_annotation
        function.__signature__ = inspect.signature(settings).replace(return_annotation=returned)
        options = (inspect.getdoc(settings) or "").replace("\n", "\n    ")
        function.__doc__ = f"{inspect.getdoc(function)}\n\n{options}"
        return function

    return decorate


@_with_parameters_of(BatchSettings)
def open_run(*arguments: Any, **options: Any) -> Run:
    """A batch whose results can be watched: `async with open_run(...) as run`, then `async for event in run`.

    Misuse raises `UsageError` here, before any agent call.
    """
    return Run(BatchSettings(*arguments, **options), streaming=True)


@_with_parameters_of(BatchSettings)
async def evaluate(*arguments: Any, **options: Any) -> Report:
    """Score recorded items, or run `agent` on cases and score the runs. Works on asyncio and trio.

    A failing agent or source is a result, not an exception. Cancelling the call stops everything.
    Raises `UsageError` for misuse, and `JournalError` if the journal cannot be opened or written.
    """
    async with Run(BatchSettings(*arguments, **options), streaming=False) as run:
        return await run.report()


@_with_parameters_of(BatchSettings)
def evaluate_sync(*arguments: Any, **options: Any) -> Report:
    """`evaluate` for scripts and notebooks. Async agents and metrics run on one private asyncio loop."""
    with Run(BatchSettings(*arguments, **options), streaming=False) as run:
        return run.report_sync()
