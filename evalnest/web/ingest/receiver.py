"""From a request's body to the service. Nothing here knows of HTTP but the statuses of its refusals."""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from evalnest.api.service import Service
from evalnest.model import UsageError
from evalnest.web.ingest.assembly import TraceAssembler
from evalnest.web.ingest.bodies import Refusal
from evalnest.web.ingest.otlp import Export
from evalnest.web.ingest.records import read_transcripts

log = logging.getLogger("evalnest")

RETRY_WITHIN = 300.0
"""Seconds after which an export that was told to retry counts as lost. A Collector gives up then."""
MAX_AWAITED = 10_000
TICK = 0.1
AT_ONCE = 256
"""How many traces are closed together. Requests wait for the lock meanwhile."""
LAST_WAIT = 60.0
"""At the end, how long the open traces may wait for the service to have room."""


class Receiver:
    """Its methods block, and are safe from any thread. A thread of its own submits traces as they close."""

    def __init__(self, service: Service, traces: TraceAssembler) -> None:
        self.refused = 0
        self._service, self._traces = service, traces
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._closer: threading.Thread | None = None
        self._awaited: OrderedDict[Hashable, float] = OrderedDict()
        """When each export was told to retry. It is known by its hash or, if unread, its length."""
        self._logged: set[str] = set()

    def start(self) -> None:
        if self._closer is not None:
            raise UsageError("an IngestApp can be entered only once; make a new one")
        self._closer = threading.Thread(target=self._keep_closing, name="evalnest traces", daemon=True)
        self._closer.start()

    def stop(self) -> None:
        """Returns once every open trace has been submitted."""
        with self._lock:
            self._stopping.set()
        if self._closer is not None:
            self._closer.join()

    def counts(self) -> dict[str, int]:
        traces = self._traces
        return {"open_traces": len(traces), "ignored_traces": traces.ignored, "refused": self.refused}

    def take_export(self, read: Callable[[bytes, str], Export], body: bytes, media: str) -> list[str]:
        """Returns why some spans were not taken, if any."""
        try:
            self._check_room()
            export = read(body, media)
            with self._lock:
                self._check_running()
                self._traces.add(export.parts, time.monotonic())
        except Refusal as refusal:
            if refusal.temporary:
                self.expect_retry(hash(body))
            raise
        if self._awaited:
            self.note_retry(hash(body))
        if export.faults:
            self.lose("spans could not be read", len(export.faults))
        return export.faults

    def expect_retry(self, export: Hashable) -> None:
        with self._lock:
            self._awaited.setdefault(export, time.monotonic())

    def note_retry(self, export: Hashable) -> None:
        if export in self._awaited:
            with self._lock:
                self._awaited.pop(export, None)

    def take_transcripts(self, body: bytes, media: str) -> list[str]:
        """Takes all of them or none, and returns their ids."""
        self._check_room()
        items = read_transcripts(body, media)
        # An idle service takes even too many, since a retry would find no more room.
        if len(items) > self._service.room and self._is_busy():
            raise Refusal(429, f"the service has no room for {len(items):,} more; send them again")
        for item in items:
            self._service.submit(item)
        return [str(item.id) for item in items]

    def lose(self, what: str, count: int = 1) -> None:
        """Put on record that spans are gone for good. The traces that they were part of may look whole."""
        self._service.note_loss(what, count)
        self._log_once(what, f"{what}; the reply to the sender says why")  # the reason may quote it

    def _check_running(self) -> None:
        if self._closer is None or self._stopping.is_set():
            raise Refusal(503, "the service is not running")

    def _check_room(self) -> None:
        self._check_running()
        if not self._service.room:
            raise Refusal(429, "the service has no room for more; send it again")

    def _is_busy(self) -> bool:
        return any(source.pending for source in self._service.statistics().sources.values())

    def _keep_closing(self) -> None:
        while not self._stopping.wait(TICK):
            while self._close(time.monotonic(), self._service.room):
                pass
            self._give_up_on_retries(time.monotonic() - RETRY_WITHIN)
        deadline = time.monotonic() + LAST_WAIT
        while len(self._traces):
            if not self._close(math.inf, self._service.room if time.monotonic() < deadline else AT_ONCE):
                time.sleep(TICK)
        self._give_up_on_retries(math.inf)

    def _close(self, now: float, room: int) -> bool:
        with self._lock:
            due = self._traces.take_due(now, limit=min(room, AT_ONCE))
        # Submitted together, they share the actors' hops and the journal's transaction.
        for item in [trace.item() for trace in due]:
            self._service.submit(item)
        if self._traces.ignored:
            self._log_once("ignored", "traces without GenAI or OpenInference attributes are not scored")
        return bool(due)

    def _give_up_on_retries(self, before: float) -> None:
        awaited, lost = self._awaited, 0
        with self._lock:
            while awaited and (len(awaited) > MAX_AWAITED or next(iter(awaited.values())) < before):
                awaited.popitem(last=False)
                lost += 1
        if lost:
            self.lose("exports were turned away and not sent again", lost)

    def _log_once(self, topic: str, message: str) -> None:
        if topic not in self._logged:
            self._logged.add(topic)
            log.warning("%s", message)
