"""Whether a run's files are as they were written. Pages draw on stored summaries, which no hash covers."""

from enum import StrEnum
from functools import partial

from evalnest.journal.format import BrokenChain
from evalnest.web.viewer.cache import BackgroundCache
from evalnest.web.viewer.catalog import RunFolder

CHECKED_BYTES = 50_000_000
"""A check reads every item and slows other pages, so a larger journal is checked only on request."""


class AuditState(StrEnum):
    INTACT = "is intact"
    CHECKING = "is being checked"
    UNCHECKED = "has not been checked"


class Audits:
    """Checks each revision of a run once, as `evalnest verify` does."""

    def __init__(self) -> None:
        self._checking = BackgroundCache[str](256)
        self._found: dict[str, tuple[str, str]] = {}
        """By name, the revision that was last checked, and its damage, if any."""

    def check(self, run: RunFolder, *, wait: float | None, asked: bool = False) -> AuditState:
        """Raises `BrokenChain` for a damaged run. A large or live one is checked only if `asked`."""
        revision = run.revision()
        checked, damage = self._found.get(run.name, ("", ""))
        if checked != revision:
            if not (asked or damage or _is_cheap(run)):
                return AuditState.UNCHECKED
            verify = partial(self._verify, run, revision)
            found = self._checking.get(run.name, revision, verify, wait=wait, renew=wait)
            if found.fresh:
                damage = found.value or ""
            elif not damage:  # a damaged run stays so until a check clears it
                return AuditState.CHECKING
        if damage:
            raise BrokenChain(damage)
        return AuditState.INTACT

    def check_records(self, run: RunFolder) -> bool:
        """Start the quicker check, of the hash chain alone. Returns whether it is done, or raises."""
        revision = run.revision()
        verify = partial(self._verify, run, revision, recount=False)
        found = self._checking.get((run.name, "records"), revision, verify, wait=0, renew=0)
        if found.fresh and found.value:
            raise BrokenChain(found.value)
        return found.fresh

    def damage(self, name: str, revision: str) -> str | None:
        """What is known without reading anything: empty if intact, None if not checked."""
        checked, damage = self._found.get(name, (None, ""))
        return damage if damage or checked == revision else None

    def _verify(self, run: RunFolder, revision: str, *, recount: bool = True) -> str:
        damage = ""
        try:
            run.journal.verify(recount=recount)
        except BrokenChain as error:
            damage = str(error)
        if damage or recount:
            self._found[run.name] = revision, damage
        return damage


def _is_cheap(run: RunFolder) -> bool:
    return run.journal.path.stat().st_size <= CHECKED_BYTES and not run.is_live(run.journal.manifest().info)
