"""Identifiers in tool arguments that the agent was never given."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from evalnest.metrics.code.scoring import (
    Mistake,
    ScoreFactory,
    scalars,
    show,
    texts,
)
from evalnest.metrics.code.tokenization import fold
from evalnest.model import Item, Message, Score
from evalnest.model.metric import Check

_ID_KEY = re.compile(r"(?:^|[_-])(?i:ids?|uuid|guid)$|[a-z](?:Id|ID)s?$").search
_NUMBER_KEY = re.compile(
    r"(?i)(?:order|account|invoice|ticket|tracking|confirmation)[_-]?(?:number|no)$"
).search
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+").fullmatch
_CODE = re.compile(r"(?=.*\d\d|.*\d[a-z].*\d|.*[a-z]\d[a-z]{2})(?=.*[a-z])#?[a-z\d][a-z\d_-]{3,}").fullmatch
_NO_CODE = re.compile(
    r"\d{4}-(?:\d\d-\d\dt|[qwh]).*|\d+-?[a-z]{1,7}|\d+x\d+|\d+(?:h\d+m?|-?[a-z]{3}-?\d+)|(?:utf|sha|base|int|float|fy)-?\d+"
).fullmatch
"""Times, quantities, sizes, dates and the names of encodings also mix letters and digits."""
_PARTS = re.compile(r"[a-z]+|\d+|[^\W_]").findall
_GROUPED_DIGITS = re.compile(r"(?<!\d)\d{2,6}(?:[ -]\d{2,6})+").findall
"""As people type an account's number."""
_LONGEST = 200
_READS = frozenset({"messages", "query", "tool_calls", "context", "tools"})


def no_invented_ids(*, ignore_arguments: Iterable[str] | str = (), name: str = "no_invented_ids") -> Check:
    """Each identifier in a call's arguments came from the prompts, the user, the context or a tool's result.

    An identifier is the value of an argument such as `id`, `userIds` or `order_number`, an email address,
    or a code of letters and digits. `ignore_arguments` names those that the agent is meant to make up.
    """
    ignored = frozenset(texts(ignore_arguments, "ignore_arguments"))
    mark = ScoreFactory(name)
    passed = mark.score(1, "every identifier had been given to the agent")

    def run(item: Item) -> Score:
        if not item.tool_calls:
            return mark.without_calls(item.tool_calls)
        if all(
            call.arguments is not None and not any(_identifiers(call.arguments)) for call in item.tool_calls
        ):
            return passed  # without indexing all that the agent was given
        given = _GivenText(item)
        faults, doubt = [], None
        position = -sum(len(message.calls) for message in item.query_messages)
        for message in item.messages or ():
            for at, call in enumerate(message.calls, position) if position >= 0 else ():
                if call.arguments is None:
                    doubt = f"the arguments of {call.name} were not recorded"
                for key, value in _identifiers(call.arguments):
                    if not ignored.isdisjoint((key, f"{call.name}.{key}")) or given.has(fold(value)):
                        continue
                    if given.gap:
                        doubt = f"{show(value)} may have come from {given.gap}, which was not recorded"
                    else:
                        note = f"{call.name} was given {key} = {show(value)}, which the agent had not seen"
                        faults.append(Mistake("invented_id", note, call.name, at, key))
            position += len(message.calls)
            given.add(message)
        return mark.failed(faults) if faults else passed if doubt is None else mark.not_measured(doubt)

    return Check(name, lambda item: mark.unless_hidden(run(item), item), sorted(ignored), reads=_READS)


def _identifiers(arguments: Any) -> Iterator[tuple[str, str]]:
    for key, value in scalars(arguments):
        if 0 < len(text := value.lower()) <= _LONGEST and (
            _ID_KEY(key) or _NUMBER_KEY(key) or _EMAIL(text) or (_CODE(text) and not _NO_CODE(text))
        ):
            yield key, value


class _GivenText:
    """All that the agent has been told so far. Its own words do not count."""

    def __init__(self, item: Item) -> None:
        self.gap: str | None = None
        """Something that it was told and that the record lacks."""
        self._texts: list[str] = []
        self._by_part: dict[str, list[str]] = {}
        for passage in item.passages:
            self._learn(passage)
        for tool in item.tools or ():
            self._learn(f"{tool.description} {json.dumps(tool.parameters, default=str)}")

    def add(self, message: Message) -> None:
        if message.role != "assistant":
            self._learn(message.text or "")
            if message.text is None or (message.role == "user" and message.extras):
                self.gap = f"a {message.role} message or its attachment"
        for call in message.calls:
            if call.result is None and call.outcome != "not_run":
                self.gap = f"the result of {call.name}"
            self._learn(call.result or "")

    def has(self, identifier: str) -> bool:
        """Whether it occurs whole. People type codes with and without separators."""
        parts = _PARTS(identifier)
        # A run of digits between letters, or the reverse, is whole wherever the identifier is.
        alone = [run[0] for _, group in groupby(parts, str.isdecimal) if len(run := [*group]) == 1]
        texts = min((self._by_part.get(part, []) for part in alone), key=len, default=self._texts)
        pattern = r"(?<![a-z\d])" + r"[\W_]{0,2}".join(parts) + r"(?![a-z\d])"
        if _EMAIL(identifier):  # not the end or the start of another address
            pattern = rf"(?<![a-z\d][.+_-]){pattern}(?!-[a-z\d]|\.[a-z]{{2,3}}\b)"
        elif identifier.isdecimal():  # not a part of an amount
            cents = r"(?<!\d\.)" if len(identifier) <= 2 else ""
            pattern = rf"(?<![$€£]){cents}{pattern}(?!\.\d*[1-9])"
        return any(re.search(pattern, text) for text in reversed(texts))

    def _learn(self, text: str) -> None:
        self._texts.append(folded := re.sub(r"\\[nrt]", " ", fold(text)))  # A result may be JSON text.
        if grouped := _GROUPED_DIGITS(folded):
            self._learn("; ".join(re.sub("[ -]", "", each) for each in grouped))
        for part in set(_PARTS(folded)):
            self._by_part.setdefault(part, []).append(folded)
