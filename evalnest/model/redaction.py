"""Changing every text in an item or a score. A secret left in one field is still a leak."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import attrs

from evalnest.model.codec import stored_form
from evalnest.model.errors import UsageError
from evalnest.model.item import Item
from evalnest.model.matchers import is_matcher
from evalnest.model.score import Evidence, Score

_VIEWS = ("query", "response", "tool_calls")
_STRUCTURED = (("query", "input"), ("response", "output"))
_JSON_STRING = re.compile(r'''(?<!\\)"(?:[^"\\]++|\\.)*+"''')
_ESCAPED_SPACE = re.compile(r"(\\[nrt])")
_ESCAPE = re.compile(r'(?<!\\)\\++([nrt"/]|u[0-9a-fA-F]{4})')
_NOT_TEXT = frozenset({"role", "finish_reason", "template", "redacted", "_original"})


@attrs.frozen
class TextRule:
    """A redact hook that can also be applied to any other text."""

    change: Callable[[str], str]

    def __call__(self, item: Item) -> Item:
        return map_text(item, self.change)


def redact_text(change: Callable[[str], str]) -> TextRule:
    """A function from text to text as a `redact=` hook. It must be quick, and not async.

    It is applied to every text of each item, and also to scores' reasons and to the text of exceptions.
    """
    if not callable(change) or not isinstance(change(""), str):
        raise UsageError("redact_text takes a plain function that gets text and returns text")
    return TextRule(_through_escapes(change))


def _through_escapes(change: Callable[[str], str]) -> Callable[[str], str]:
    """In JSON text or a repr, an escape such as \\n or \\u00e9 hides a secret from a pattern."""
    if getattr(change, "sees_through_escapes", False):
        return change

    def in_literal(found: re.Match[str]) -> str:
        with suppress(ValueError):
            if "\\" in found[0] and (changed := seeing(text := json.loads(found[0]))) != text:
                return json.dumps(changed, ensure_ascii=False)
        return found[0]

    def seeing(text: str) -> str:
        changed = change(text)
        if "\\" not in text or _unescaped(changed) == change(_unescaped(text)):
            return changed
        changed = change(_JSON_STRING.sub(in_literal, text))
        if change(changed) != changed:  # It would change its own output again.
            return changed
        pieces = _ESCAPED_SPACE.split(changed)
        changed = "".join(piece if at % 2 else change(piece) for at, piece in enumerate(pieces))
        # A secret that spans an escape can be found only without it.
        return changed if (clean := change(plain := _unescaped(changed))) == plain else clean

    vars(seeing)["sees_through_escapes"] = True
    return seeing


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: str(json.loads(f'"\\{found[1]}"')), text)


def map_text(item: Item, change: Callable[[str], str]) -> Item:
    """A copy of the item with `change` applied to every text in it, ids and names included.

    A number or an object in the user's data, such as the metadata, becomes text if `change` alters its text.
    """
    change = _through_escapes(change)

    def data(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if value is None or isinstance(value, bool):
            return value
        if is_matcher(value):  # its keys and its kind are evalnest's own words
            fields = {
                key: member if key in ("$match", "code") else data(member) for key, member in value.items()
            }
            return value if fields == value else fields
        if isinstance(value, Mapping):
            return {data(key): data(member) for key, member in value.items()}
        if isinstance(value, list):
            return [data(member) for member in value]
        if type(value) in (tuple, frozenset):
            return type(value)(map(data, value))
        if type(value).__module__.startswith("evalnest.model.") and attrs.has(type(value)):
            return record(value)
        if (changed := change(text := str(value))) != text:
            return changed
        stored = value if isinstance(value, int | float) else stored_form(value)
        if isinstance(stored, str | dict | list) and (changed := data(stored)) != stored:
            return changed  # Its stored form may hold more than its text shows.
        return value

    def record(value: Any) -> Any:
        changes = {}
        for field in attrs.fields(type(value)):
            member = getattr(value, field.name)
            # A number that is a field of ours is a count or a time, unless the field takes any data.
            ours = isinstance(member, Enum) or (isinstance(member, int | float) and field.type is not Any)
            if field.init and field.name not in _NOT_TEXT and not ours:
                changes[field.alias] = data(member)
        if isinstance(value, Item) and value.messages is not None:
            changes |= dict.fromkeys(_VIEWS)  # They are read again from the changed messages.
        if isinstance(value, Item):  # These two are the JSON text of the structured fields.
            changes |= {text: None for text, whole in _STRUCTURED if getattr(value, whole) is not None}
        return attrs.evolve(value, **changes)

    redacted: Item = record(item)
    return redacted


def map_score_text(score: Score, change: Callable[[str], str]) -> Score:
    """The score with `change` applied to its reasons, evidence and warnings, at every depth."""
    reason, warnings = score.reason and change(score.reason), tuple(map(change, score.warnings))
    if (reason, warnings) == (score.reason, score.warnings) and not (score.evidence or score.children):
        return score
    evidence = [attrs.evolve(each, **_changed_texts(each, change)) for each in score.evidence]
    children = [map_score_text(child, change) for child in score.children]
    return attrs.evolve(score, reason=reason, warnings=warnings, evidence=evidence, children=children)


def _changed_texts(evidence: Evidence, change: Callable[[str], str]) -> dict[str, Any]:
    fields = attrs.asdict(evidence, recurse=False)
    return {name: change(text) for name, text in fields.items() if type(text) is str and name != "kind"}
