"""The runs under a folder. A run is found only by walking it, so no address can lead outside."""

import os
import threading
import time
from array import array
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from starlette.exceptions import HTTPException

from evalnest.formatting import line
from evalnest.journal import ItemFilter, JournalReader, Label, labels, load_labels
from evalnest.journal.format import FILE_NAME, storable
from evalnest.model import ItemResult, JournalError, RunInfo, UsageError

RESCAN = 1.0
"""The least number of seconds between two walks."""
ACTIVE = 30.0
"""A run that was written to within this many seconds is shown as live."""
_NOT_SEARCHED = {".git", "node_modules", "__pycache__"}
_FILES = [name + log for name in (FILE_NAME, labels.FILE_NAME) for log in ("", "-wal", "-shm", "-journal")]


class RunFolder:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        """`name` is the path from the root, or "." for the root itself."""
        self.title = line(folder.name if name == "." else name)
        self._select, self._ids = lru_cache(4)(self._selection), lru_cache(1)(self._distinct_ids)

    @cached_property
    def journal(self) -> JournalReader:
        return JournalReader(self.folder)

    def check(self) -> None:
        """Raises unless the run is still there, in files of its own."""
        if self.folder.resolve() != self.folder or any((self.folder / name).is_symlink() for name in _FILES):
            raise JournalError(
                f"{self.title}: a file of this run is a link, which the viewer does not follow"
            )
        if not (self.folder / FILE_NAME).is_file():
            raise HTTPException(404, f"The run {self.title} has been deleted or moved.")

    def revision(self) -> str:
        """Changes with each record, and when something else edits the file."""
        self.check()
        return f"{JournalReader(self.folder).chain.head} {self.modified_at()}"

    def labels_revision(self) -> Hashable:
        return labels.labels_revision(self.folder)

    def labels(self, item: str | None = None) -> list[Label]:
        return load_labels(self.folder, item)

    def drawn_labels(self, metric: str | None) -> dict[str, Label]:
        """Those of the random queue, by item."""
        wanted = labels.RANDOM_QUEUE, metric
        return {each.item: each for each in self.labels() if (each.origin, each.metric) == wanted}

    def modified_at(self) -> float:
        """When the journal last changed. A reader may leave an empty log, which does not count."""
        for name in (f"{FILE_NAME}-wal", FILE_NAME):
            with suppress(OSError):
                if (found := (self.folder / name).lstat()).st_size:
                    return found.st_mtime
        return 0.0

    def is_active(self) -> bool:
        return time.time() - self.modified_at() < ACTIVE

    def is_live(self, info: RunInfo) -> bool:
        return info.duration is None and self.is_active()

    def select(self, filter: ItemFilter, sort: str | None = None, descending: bool = False) -> Sequence[int]:
        """The records of the items that match. They are kept, so that turning a page repeats no search."""
        return self._select(
            filter, sort, descending, (self.revision(), filter.label and self.labels_revision())
        )

    def why_unlabellable(self, result: ItemResult) -> str | None:
        if result.item.unreadable is not None:
            return "This item cannot be labelled, since it was erased or could not be read."
        if len(self.journal.select(ItemFilter(id=result.id))) > 1:
            return "This item cannot be labelled, since labels go by id and another item has the same."
        return None

    def distinct_ids(self) -> Sequence[str]:
        """Those that only one item has."""
        return self._ids(self.revision())

    def _distinct_ids(self, _: Hashable) -> Sequence[str]:
        return [id for id, times in Counter(self.journal.ids()).items() if times == 1]

    def _selection(
        self, filter: ItemFilter, sort: str | None, descending: bool, _: Hashable
    ) -> Sequence[int]:
        return array("q", self.journal.select(filter, sort=sort, descending=descending))


class RunCatalog:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).resolve()
        if self.root.name == FILE_NAME and self.root.is_file():
            self.root = self.root.parent
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"{root} is a file; give a folder that holds runs, such as that of --out")
        self._runs: dict[str, RunFolder] = {}
        self._lock, self._due = threading.Lock(), 0.0

    def runs(self, *, now: bool = False) -> dict[str, RunFolder]:
        with self._lock:
            if (began := time.monotonic()) >= self._due or now:
                found = {storable(each.relative_to(self.root).as_posix()): each for each in self._walk()}
                self._runs = {name: self._runs.get(name) or RunFolder(name, found[name]) for name in found}
                took = time.monotonic() - began
                self._due = began + (0 if took < 0.01 else max(RESCAN, 10 * took))
            return self._runs

    def find(self, name: str) -> RunFolder:
        if (run := self._runs.get(name) or self.runs(now=True).get(name)) is None:
            raise HTTPException(
                404, f"There is no run “{line(name)}” here. It may have been deleted or moved."
            )
        run.check()
        return run

    def _walk(self) -> Iterator[Path]:
        for folder, children, files in os.walk(self.root):  # it follows no link
            children[:] = [] if "pyvenv.cfg" in files else sorted(set(children) - _NOT_SEARCHED)
            if FILE_NAME in files:
                yield Path(folder)
