"""A service's intake: it takes each item or turns it away, and counts both. Submitters call it."""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from attrs import evolve

from evalnest.actors.branch import SourceBranch
from evalnest.actors.guardrail import Guardrail
from evalnest.actors.ledger import Ledger, SourceCounts
from evalnest.actors.messages import Admit, ToSplitter
from evalnest.kernel import Actor, MailboxClosed, MailboxFull, Promise
from evalnest.model import Cause, Item, ItemResult, SourceResult
from evalnest.model.results import conclude

INTAKE = 10_000
"""How many submitted items a service holds before it has looked at them."""


class Intake:
    """Counts the inputs that the ledger has not seen yet, or never will. Changes are made under `lock`."""

    def __init__(
        self,
        ledger: Ledger,
        branches: Callable[[], Mapping[str, SourceBranch]],
        note_loss: Callable[[str, int], None],
        *,
        max_bytes: int,
        redacts: bool,
    ) -> None:
        self.lock = threading.Lock()
        self.is_open = False
        self.why_closed = Cause.CANCELLED, "the service is not running"
        self.first_position = self.accepted = self.adopted = 0
        self.promised, self.refused = Counter[str](), Counter[str]()
        """By source, the inputs that were sent on to it, and those that were turned away."""
        self._ledger, self._branches, self._note_loss = ledger, branches, note_loss
        self._max_bytes, self._redacts = max_bytes, redacts
        self._accepted_bytes = 0
        self._last_refusal: str | None = None

    @property
    def inputs(self) -> int:
        """How many the ledger will have seen once it has caught up."""
        return self.accepted + self.adopted

    def room(self, splitter: Actor[ToSplitter]) -> int:
        """How many more items at least one source could take now without shedding any."""
        if not self.is_open or 2 * self._waiting_bytes >= self._max_bytes:
            return 0
        counts, branches = self._ledger.sources, self._branches()
        by_source = [0 if branches else INTAKE]
        for name, branch in branches.items():
            if (each := counts.get(name)) and not branch.breaker.crowded:
                held = self.promised[name] - each.inputs + each.pending
                by_source.append(branch.plan.source.queue - held)
        return max(0, min(max(by_source), INTAKE // 2 - len(splitter.mailbox)))

    def admit(
        self,
        splitter: Actor[ToSplitter],
        item: Item,
        size: int,
        ticket: Promise[ItemResult],
        guardrail: Guardrail | None,
    ) -> int | None:
        """Returns the item's position, or None if it was refused."""
        size *= 1 + self._redacts  # the original is held beside the redacted copy
        with self.lock:
            position, branches = self.first_position + self.accepted, self._branches()
            context = contextvars.copy_context()
            message = Admit(position, item, False, context, ticket, branches.values(), size, guardrail)
            if not self.is_open:
                self._refuse(message, *self.why_closed)
                return None
            try:
                if self._is_full(splitter, urgent=guardrail is not None):
                    raise MailboxFull
                splitter.ref.send_nowait(message)
            except MailboxFull:
                self._refuse(message, Cause.OVERLOADED, "the service's intake was full")
                return None
            except MailboxClosed:
                self._refuse(message, Cause.CRASHED, "the service has stopped")
                return None
            self.accepted += 1
            self._accepted_bytes += size
            for name in branches:
                self.promised[name] += 1
        return position

    def refuse_the_rest(self, splitters: Iterable[Actor[ToSplitter]]) -> None:
        """Items that no splitter got to, as when a slow redact hook met the deadline."""
        with self.lock:
            for splitter in splitters:
                for message in [*splitter.mailbox.in_flight, *splitter.mailbox.drain()]:
                    if isinstance(message, Admit) and message.ticket is not None and not message.ticket.done:
                        self._refuse(message, Cause.CANCELLED, "the service was stopped")
            self.promised.clear()

    def rename(self, source: str, name: str) -> None:
        for counter in (self.promised, self.refused):
            if source in counter:
                counter[name] = counter.pop(source)

    def describe(self, counts: SourceCounts) -> SourceResult:
        """The ledger's counts, with the items that it has not seen."""
        result = counts.result()
        refused, unseen = self.refused[result.name], max(self.promised[result.name] - counts.inputs, 0)
        last_error = (self._last_refusal if refused else None) or result.last_error
        return evolve(
            result, skipped=result.skipped + refused, pending=result.pending + unseen, last_error=last_error
        )

    def shown(self, item: Item) -> Item:
        """What a result may show of an item that no redact hook has seen yet."""
        return Item(error=item.error and "withheld") if self._redacts else item

    @property
    def _waiting_bytes(self) -> int:
        return self._accepted_bytes - self._ledger.admitted_bytes

    def _is_full(self, splitter: Actor[ToSplitter], *, urgent: bool) -> bool:
        if urgent:
            return self._waiting_bytes >= self._max_bytes * 5 // 4
        return self._waiting_bytes >= self._max_bytes or len(splitter.mailbox) >= INTAKE

    def _refuse(self, message: Admit, cause: Cause, why: str) -> None:
        branches, self._last_refusal = self._branches(), why
        self.refused.update(list(branches))
        self._note_loss(f"items were turned away, as {why}", 1)
        outcomes = {name: each.plan.skipped(cause, why) for name, each in branches.items()}
        for name, outcome in outcomes.items():
            self._ledger.sources[name].recent.append((message.item.error is not None, outcome, None))
        if message.guardrail is not None:
            message.guardrail.give_up(cause, why)
        assert message.ticket is not None
        message.ticket.resolve(conclude(self.shown(message.item), outcomes))
