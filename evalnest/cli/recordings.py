"""The recorded runs that a command was given: files, standard input, or the folder of a stored run."""

import hashlib
import os
import secrets
import shlex
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from attrs import evolve

from evalnest.cli.options import InputOptions
from evalnest.cli.screen import warn
from evalnest.datasets import load_tools
from evalnest.datasets.inputs import Pipe, find_inputs
from evalnest.datasets.loading import read_items
from evalnest.datasets.unused import Notes, recorded_scores
from evalnest.journal import JournalReader, journal_file
from evalnest.metrics.catalogue import fitting
from evalnest.model import Case, Item, Metric, UsageError
from evalnest.model.fingerprint import fingerprint
from evalnest.model.item import CASE_METRICS
from evalnest.stats.metrics import CASE_SOURCE

T = TypeVar("T")

SAMPLE = 1000
MAX_REPORTED = 100
BURST, BURST_SECONDS = 256, 0.02


class Recordings:
    """The items of a command's inputs, iterable once. An unusable input raises here, before any output."""

    def __init__(self, reading: InputOptions) -> None:
        self._reading = reading
        self._journal = _stored_run(reading)
        self._files = [] if self._journal else find_inputs(reading.files)
        self._tools = None if reading.tools is None else load_tools(reading.tools)
        self.piped = any(isinstance(file, Pipe) for file in self._files)
        self.paths = [*[file.name for file in self._files], *filter(None, [reading.tools])]
        self._notes = Notes()
        self._rest = self._read()
        self._first = list(islice(self._rest, 1))

    def __iter__(self) -> Iterator[Item]:
        first, self._first = self._first, []
        return chain(first, self._rest if self.piped else _in_bursts(self._rest))

    def fitting_metrics(self) -> list[Metric]:
        """The code metrics that fit the data. It reads whole files, since a tool error may come last."""
        self._first += islice(self._rest, SAMPLE)
        whole = self.piped or len(self._first) <= SAMPLE
        _name_scores(self._first)
        return fitting(self._first if whole else self._read(), more=self.piped and len(self._first) > SAMPLE)

    def own_checks(self) -> Iterator[Case]:
        """For each item of a stored run whose cases had checks of their own, a case that names them."""
        if self._journal is not None and CASE_SOURCE in self._journal.manifest().sources:
            for item in self._read():
                yield Case("", id=item.id, metrics=item.metadata.get(CASE_METRICS, ()))

    def fingerprint(self) -> str:
        """A hash of the inputs' bytes and of the options that they are read with."""
        if self.piped:
            return secrets.token_hex()
        contents = [self._journal.chain.head] if self._journal else []
        for file in self._files:
            with open(file.name, "rb") as stream:
                contents.append(hashlib.file_digest(stream, "sha256").hexdigest())
        labels = [file.label for file in self._files] if len(self._files) > 1 else []  # ids start with them
        return fingerprint([contents, labels, self._reading.fields, self._reading.format, repr(self._tools)])

    def _read(self) -> Iterator[Item]:
        files, fields, format, _ = self._reading
        if self._journal is None:
            yield from read_items(tuple(files), fields, format, self._tools, self._notes)
            return
        from evalnest.api import stored_items

        for item in stored_items(files[0]):
            yield item if self._tools is None else evolve(item, tools=self._tools)


def reporting_unreadable(inputs: Iterable[T]) -> Iterator[T]:
    """Yield the inputs, and warn on standard error of each unreadable record."""
    bad = 0
    for each in inputs:
        if isinstance(each, Item) and each.unreadable is not None and (bad := bad + 1) <= MAX_REPORTED:
            warn(f"warning: {each.unreadable}")
        yield each
    if bad > MAX_REPORTED:
        warn(f"warning: {bad - MAX_REPORTED:,} more records cannot be read")


def _in_bursts(items: Iterable[Item]) -> Iterator[Item]:
    """Items that come one by one wake the run for a few at a time. The time limit bounds a burst's bytes."""
    burst, due = [], 0.0
    for item in items:
        burst.append(item)
        if len(burst) == BURST or time.monotonic() > due:
            yield from burst
            burst, due = [], time.monotonic() + BURST_SECONDS
    yield from burst


def _name_scores(items: Iterable[Item]) -> None:
    """Without `-m`, the scores that a file already holds are not used, and a pass says nothing of them."""
    values: dict[str, list[float]] = {}
    for item in items:
        for path, value in recorded_scores(item.metadata):
            values.setdefault(path, []).append(value)
    options = [
        shlex.quote(f"field:{path}" + ("" if 0 <= min(seen) <= max(seen) <= 1 else ":WORST..BEST"))
        for path, seen in islice(values.items(), 10)
    ]
    if options:
        warn(f"warning: the recorded scores are not used; to use them, add -m {' -m '.join(options)}")


def _stored_run(reading: InputOptions) -> JournalReader | None:
    folder = next((name for name in reading.files if name and os.path.isfile(journal_file(name))), None)
    if folder is None:
        return None
    if len(reading.files) > 1:
        raise UsageError(f"{folder} holds a stored run, which is read alone; leave out the other inputs")
    if reading.fields or reading.format:
        raise UsageError(f"{folder} holds a stored run, whose fields are known; drop --field and --format")
    return JournalReader(folder)
