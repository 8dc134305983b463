"""Valid verdicts on disk, one small file each, so that any number of processes can share a folder."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from evalnest.llm.account import log
from evalnest.llm.judge import Judge
from evalnest.metrics.judged import evidence
from evalnest.metrics.judged.parsing import read_ruling
from evalnest.metrics.judged.prompt import SYSTEM
from evalnest.metrics.judged.rubrics import Rubric, Ruling
from evalnest.model import Item

Places = Mapping[Rubric, Path]


class VerdictCache:
    """A file that cannot be read is a miss, and one that cannot be written costs only a warning."""

    def __init__(self, folder: str | os.PathLike[str], judge: Judge, vote: int) -> None:
        self._folder = Path(folder).expanduser()
        self._judge = [judge.endpoint, judge.fingerprint, vote, SYSTEM]
        self._threads = trio.CapacityLimiter(2)
        self._warned = False

    def places(self, item: Item, rubrics: Iterable[Rubric]) -> Places:
        """A verdict is filed under its rubric's own evidence, so other metrics can come and go."""
        places, digests = {}, {}
        for rubric in rubrics:
            if rubric.evidence not in digests:
                digests[rubric.evidence] = _digest(evidence.render(item, rubric.evidence))
            asked = [rubric.name, rubric.version, rubric.question, rubric.levels]
            key = _digest(json.dumps([self._judge, asked, digests[rubric.evidence]]))
            places[rubric] = self._folder / key[:2] / f"{key[2:]}.json"
        return places

    async def read(self, places: Places) -> dict[Rubric, Ruling]:
        return await trio.to_thread.run_sync(_read, places, limiter=self._threads, abandon_on_cancel=True)

    async def write(self, places: Places, rulings: Mapping[Rubric, Ruling]) -> None:
        try:
            await trio.to_thread.run_sync(
                _write, places, rulings, limiter=self._threads, abandon_on_cancel=True
            )
        except OSError as error:
            if not self._warned:
                log.warning("verdicts cannot be cached in %s: %s", self._folder, error)
            self._warned = True


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read(places: Places) -> dict[Rubric, Ruling]:
    rulings = {}
    for rubric, path in places.items():
        with suppress(OSError, ValueError):
            if ruling := read_ruling(json.loads(path.read_bytes()), rubric):
                rulings[rubric] = ruling
    return rulings


def _write(places: Places, rulings: Mapping[Rubric, Ruling]) -> None:
    for rubric, ruling in rulings.items():
        path = places[rubric]
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_text(json.dumps(attrs.asdict(ruling)))
        draft.replace(path)
