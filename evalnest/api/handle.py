"""What a run and a service share: a pipeline that works in the background while a block is open."""

from contextlib import AsyncExitStack, ExitStack
from types import TracebackType
from typing import Generic, Self, TypeVar

from evalnest.actors import Pipeline, RunStatistics
from evalnest.kernel import Promise, Reader, open_background, open_background_sync
from evalnest.model import UsageError
from evalnest.model.events import Event
from evalnest.reports import Report

P = TypeVar("P", bound=Pipeline)


class PipelineHandle(Generic[P]):
    """Enter it with `async with` on trio or asyncio, or with `with` in plain code."""

    def __init__(self, pipeline: P) -> None:
        self._pipeline = pipeline
        self._failure: Exception | None = None
        self._ready: Promise[None] = Promise()
        self._background: Promise[None] | None = None

    def events(self, after: int = 0) -> Reader[Event]:
        """A new cursor on the events numbered above `after`, for `async for`, or `for` in a thread."""
        assert self._pipeline.events is not None
        return self._pipeline.events.reader(after)

    def snapshot(self) -> Report:
        """A valid report of what is known now, from any thread. Until the end it cannot pass."""
        return self._pipeline.report()

    def statistics(self) -> RunStatistics:
        """Counters and health by source, from any thread."""
        return self._pipeline.statistics()

    async def __aenter__(self) -> Self:
        self._check_unused()
        async with AsyncExitStack() as stack:
            self._background = await stack.enter_async_context(open_background(self._main))
            await self._ready.result()
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._is_inherited():
            return
        async with self._async_stack:
            if self._wind_down(error):
                await self._ended.wait()
        if error is None:
            self._raise_failure()

    def __enter__(self) -> Self:
        self._check_unused()
        with ExitStack() as stack:
            self._background = stack.enter_context(open_background_sync(self._main))
            self._ready.result_sync()
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._is_inherited():
            return
        with self._stack:
            if self._wind_down(error):
                self._ended.wait_sync()
        if error is None:
            self._raise_failure()

    async def _run(self) -> None:
        await self._pipeline.run(lambda: self._ready.resolve(None))

    def _is_inherited(self) -> bool:
        """Whether the work runs in the process that this one was forked from, and so is not ours to end."""
        return False

    def _wind_down(self, error: BaseException | None) -> bool:
        """Called at the block's end. True means that the work will end by itself and is worth the wait."""
        return False

    @property
    def _ended(self) -> Promise[None]:
        if self._background is None:
            raise UsageError("it has not started; enter it with `async with` or `with` first")
        return self._background

    async def _main(self) -> None:
        try:
            await self._run()
        except Exception as error:
            self._failure = error
            self._ready.fail(error)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _check_unused(self) -> None:
        if self._background is not None:
            raise UsageError("a run or a service can be entered only once; open a new one")
