"""Running the redact hook. If it fails, nothing of the item goes on."""

import logging
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from evalnest.actors.messages import Admit, ToSplitter
from evalnest.kernel import Call, Dispatcher, place_of
from evalnest.model import Item

log = logging.getLogger("evalnest")

Redact = Callable[[Item], Item | Awaitable[Item]]
REDACT_TIMEOUT = 10.0


async def redacted(messages: list[ToSplitter], redact: Redact, dispatcher: Dispatcher) -> list[ToSplitter]:
    done, submit = list(messages), dispatcher.submitter(place_of(redact))
    waiting = {index: message for index, message in enumerate(messages) if isinstance(message, Admit)}
    for index, message in waiting.items():
        submit(Call(redact, message.item, index, message.context))
    while waiting:
        for call in await dispatcher.finished():
            message = waiting.pop(call.tag)
            item = call.value if isinstance(call.value, Item) else _withheld(message, call)
            done[call.tag] = replace(message, item=item)
    return done


def _withheld(message: Admit, call: Call) -> Item:
    """Not even the error's text is kept, since it may quote the item."""
    item = message.item
    what = f"raised {type(call.error).__name__}" if call.error else f"returned {type(call.value).__name__}"
    log.warning("the redact hook %s, so item %s was withheld", what, item.id or message.position + 1)
    failed = None if item.error is None else "withheld"
    why = f"the redact hook {what}, so the item was withheld"
    return Item(id=item.id, case=item.case, repetition=item.repetition, error=failed, unreadable=why)
