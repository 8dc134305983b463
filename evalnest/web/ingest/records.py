"""The requests that are plain JSON: transcripts and feedback."""

import io
import logging
import secrets
from itertools import islice
from typing import Any

from evalnest.api.service import Service
from evalnest.datasets.columns import ITEM_NAMES, Columns
from evalnest.datasets.items import read_record
from evalnest.datasets.numbering import Numbering
from evalnest.journal.labels import END_USER, MAX_TEXT
from evalnest.model import InputError, Item, JournalError, UsageError
from evalnest.transcripts import is_message
from evalnest.transcripts.coerce import describe_shape
from evalnest.web.ingest.bodies import JSON_LINES, Refusal, read_json

log = logging.getLogger("evalnest")

MAX_TRANSCRIPTS = 1000
"""In one request."""
MAX_FEEDBACK = MAX_TEXT
"""In bytes."""
_FEEDBACK_KEYS = ("id", "value", "metric", "note", "author", "origin")


def _new_id() -> str:
    return secrets.token_hex(16)


class _RandomIds(Numbering):
    """A place in a request would be the same in the next one."""

    def fill(self, fields: dict[str, Any]) -> None:
        if fields.get("id") is None:
            fields["id"] = _new_id()


def read_transcripts(body: bytes, media: str) -> list[Item]:
    """Records as a file would hold them, each with an id. One bad record refuses them all."""
    if media == JSON_LINES:
        lines = (line for line in io.BytesIO(body) if not line.isspace())
        records = list(map(read_json, islice(lines, MAX_TRANSCRIPTS + 1)))
    else:
        data = read_json(body)
        records = data if type(data) is list and not (data and is_message(data[0])) else [data]
    if len(records) > MAX_TRANSCRIPTS:
        raise Refusal(413, f"the request is over the limit of {MAX_TRANSCRIPTS:,} transcripts; send fewer")
    columns, items = Columns(ITEM_NAMES, None), []
    for number, record in enumerate(records, 1):
        try:
            item = read_record(record, columns, None, _RandomIds(), untyped=False)
        except (InputError, UsageError) as error:
            raise Refusal(400, f"transcript {number}: {error}") from None
        items.append(item if item.id is not None else item.with_id(_new_id()))
    return items


def read_feedback(body: bytes, _media: str) -> dict[str, Any]:
    """The arguments of `add_label`."""
    if len(body) > MAX_FEEDBACK:
        raise Refusal(413, f"the feedback is over the limit of {MAX_FEEDBACK:,} bytes")
    given = read_json(body)
    if type(given) is not dict or given.get("id") is None or given.get("value") is None:
        raise Refusal(400, f"feedback is an object with an id and a value; found {describe_shape(given)}")
    if unknown := [key for key in given if key not in _FEEDBACK_KEYS]:
        raise Refusal(400, f"feedback has no key {unknown[0]!r:.60}; use {', '.join(_FEEDBACK_KEYS)}")
    if given.get("origin") not in (None, END_USER, "api"):  # the viewer's origins can correct a rate
        raise Refusal(400, f"the origin of feedback is {END_USER!r} or 'api'")
    options = {key: value for key, value in given.items() if value is not None}
    return {"item": options.pop("id"), "origin": END_USER} | options


def store_feedback(service: Service, feedback: dict[str, Any]) -> None:
    if service.journal is None:
        raise Refusal(404, "this service keeps no journal, so it has no place for feedback")
    try:
        service.add_label(**feedback)
    except UsageError as error:
        raise Refusal(400, str(error)) from None
    except JournalError as error:
        log.error("%s", error)
        raise Refusal(503, "the labels cannot be written; the server's log says why") from None
