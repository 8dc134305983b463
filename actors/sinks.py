"""Sinks: users' functions and actors that follow the event stream. None can hold up scoring."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio

from evalnest.actors.redaction import Redaction
from evalnest.kernel import Call, Log, MailboxClosed, MailboxFull, Ref, Statistics, open_dispatcher, place_of
from evalnest.model.errors import describe
from evalnest.model.events import Event

log = logging.getLogger("evalnest")

Sink = Callable[[Event], Any] | Ref[Event]
SINK_TIMEOUT = 10.0


class SinkFeeder:
    """Gives one sink every event, in order, until the log ends."""

    grace = math.inf  # `finish_within` bounds it

    def __init__(self, sink: Sink, events: Log[Event], redaction: Redaction | None = None) -> None:
        self._redaction = redaction
        self.name = f"sink {getattr(sink, '__name__', type(sink).__name__)}"
        self._sink, self._log, self._reader = sink, events, events.reader()
        self._scope = trio.CancelScope()
        self._received = self._failed = 0
        self._last_error: str | None = None

    async def run(self) -> None:
        with self._scope:
            await (self._forward(self._sink) if isinstance(self._sink, Ref) else self._call(self._sink))
        if self._scope.cancelled_caught:
            log.warning("%s was stopped before it had taken every event", self.name)

    def finish_within(self, seconds: float) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + seconds)

    def stop(self) -> None:
        """It stops by itself, at the end of the log."""

    def abandon(self) -> None:
        self._reader.close()

    def statistics(self) -> Statistics:
        return Statistics(
            self.name, received=self._received, dropped=self._failed, last_error=self._last_error
        )

    async def _forward(self, actor: Ref[Event]) -> None:
        with suppress(MailboxClosed):
            async for event in self._reader:
                self._received += 1
                try:
                    await actor.send(event)
                except MailboxFull as error:
                    self._fail(error)

    async def _call(self, function: Callable[[Event], Any]) -> None:
        async with open_dispatcher(concurrency=1, timeout=SINK_TIMEOUT) as dispatcher:
            submit = dispatcher.submitter(place_of(function))
            while events := await self._reader.next_batch():
                for event in events:
                    submit(Call(function, event, context=getattr(event, "context", None)))
                target = self._received + len(events)
                while self._received < target:
                    for call in await dispatcher.finished():
                        self._received += 1
                        if call.error is not None:
                            self._fail(call.error)

    def _fail(self, error: BaseException) -> None:
        redaction = self._redaction
        self._last_error = describe(error) if redaction is None else redaction.error_text(describe(error))
        if not self._failed:
            message = "%s failed: %s; statistics() counts further failures"
            log.warning(message, self.name, self._last_error, exc_info=None if redaction else error)
        self._failed += 1
        if isinstance(error, TimeoutError):
            self._reader.close()  # a run waits for a slow sink, but not for a hung one
            if self._log.closed:
                self.finish_within(0)
