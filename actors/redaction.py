"""Redaction: of each item as it is admitted, and of what metrics then say about it."""

import hashlib
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import attrs
from attrs import evolve

from evalnest.kernel import Call, Dispatcher, place_of
from evalnest.model import Cause, Item, Score
from evalnest.model.metric import Check, Function
from evalnest.model.redaction import TextRule, map_score_text

log = logging.getLogger("evalnest")

Redact = Callable[[Item], Item | Awaitable[Item]]
REDACT_TIMEOUT = 10.0

WITHHELD = "the details are withheld, since they depend on redacted text"
_OWN_CAUSES = (Cause.OVERLOADED, Cause.CANCELLED, Cause.BUDGET_SPENT)
"""evalnest words these reasons itself. Any other skip may quote an exception or a server."""
_SAFE_OPENING = re.compile(
    r"(skipped \([a-z ]+\): |the last call was )*"
    r"(no answer in [\d.e+-]+ s$|the source's deadline of \S+ s passed$"
    r"|HTTP \d{3}\b|[A-Z]\w*(Error|Exception)\b)?"
)


class Redaction:
    """A `redact=` hook. A `TextRule` applies to any text. Under another hook, text that may quote an
    exception is withheld, because the hook cannot be applied to it."""

    def __init__(self, hook: Redact) -> None:
        self._hook, self._rule = hook, hook if isinstance(hook, TextRule) else None

    async def items(
        self, originals: Sequence[tuple[Item, Context | None]], dispatcher: Dispatcher, salt: str
    ) -> list[Item]:
        """Run the hook on each item. Where it fails, nothing of the item goes on."""
        submit = dispatcher.submitter(place_of(self._hook))
        calls = [Call(self._hook, item, None, context) for item, context in originals]
        for call in calls:
            submit(call)
        waiting = len(calls)
        while waiting:
            waiting -= len(await dispatcher.finished())
        return [
            _marked(item, call.value, salt) if isinstance(call.value, Item) else _withheld(item, call)
            for (item, _), call in zip(originals, calls, strict=True)
        ]

    def error_text(self, text: str) -> str:
        if self._rule is not None:
            return self._text(text)
        opening = _SAFE_OPENING.match(text)
        kept = opening.group() if opening else ""
        return (
            text
            if kept == text
            else f"{kept} (the message is withheld; see redact_text)".replace("  ", " ").strip()
        )

    def score(self, score: Score) -> Score:
        """A leaf's score, fit to be stored. It must not quote the original."""
        if self._rule is not None:
            return map_score_text(score, self._text)
        children = tuple(map(self.score, score.children))
        if score.cause is not None and score.cause not in _OWN_CAUSES:
            return evolve(score, reason=self.error_text(score.reason), evidence=(), children=children)
        if any(map(lambda new, old: new is not old, children, score.children)):
            return evolve(score, reason="", children=children)  # it may quote them
        return score

    def of_original(self, score: Score) -> Score:
        """The score of a user's function that saw the original."""
        if self._rule is not None:
            return _relabelled(score, self._text)
        return _relabelled(score if score.cause is not None else _without_text(score), lambda _: "withheld")

    def _text(self, text: str) -> str:
        assert self._rule is not None
        try:
            return self._rule.change(text)
        except Exception:
            return WITHHELD


def depends_on_redacted(leaf: Check | Function, redacted: Sequence[str]) -> bool:
    """Whether the leaf needs the original of one of these fields."""
    if isinstance(leaf, Function):
        return leaf.original
    return leaf.reads is None or not leaf.reads.isdisjoint(redacted)


def check_original(check: Callable[[Item], Score], original: Item, redacted: Item) -> Score:
    """A built-in check's score for the original, explained without quoting it.

    A check clips what it quotes, and half a secret escapes any pattern. So it runs on both.
    """
    score, explained = check(original), check(redacted)
    return (
        explained
        if (explained.value, explained.state) == (score.value, score.state)
        else _without_text(score)
    )


def unless_masked(score: Score, original: Item | None, redacted: Item) -> Score:
    """A judge's score against a reference. Two different addresses look alike to it, as [email]."""
    if score.verdict != "pass" or {"expected_output", "references"}.isdisjoint(redacted.redacted):
        return score
    if original is not None:
        said = _words(original.response)
        before, after = ((item.expected_output, *item.references) for item in (original, redacted))
        pairs = zip(before, after, strict=False)
        if any(_words(whole) - _words(shown) <= said for whole, shown in pairs if whole):
            return score
    why = "the judge could not see a redacted part of the reference, which the response may lack"
    return Score.not_measured(why, name=score.name, provenance=score.provenance)


def _words(text: str | None) -> set[str]:
    return set(re.findall(r"\w+", (text or "").casefold()))


def lacks_original(name: str) -> Score:
    return Score.not_measured("the text that it checks was redacted before the item was stored", name=name)


def _without_text(score: Score) -> Score:
    reason = score.reason.partition(": ")[0] + ": " if score.value is None and not score.children else ""
    blank = partial(evolve, label="withheld", text="", url=None, tool=None)
    return evolve(
        score,
        reason=reason + WITHHELD if score.reason else "",
        evidence=tuple(map(blank, score.evidence)),
        warnings=(),
        children=tuple(map(_without_text, score.children)),
    )


def _relabelled(score: Score, change: Callable[[str], str]) -> Score:
    """A function may name the parts of its score, or its kinds of evidence, after what it found."""
    return evolve(
        score,
        children=[evolve(_relabelled(each, change), name=change(each.name)) for each in score.children],
        evidence=[evolve(each, kind=each.kind and change(each.kind)) for each in score.evidence],
    )


def _marked(original: Item, redacted: Item, salt: str) -> Item:
    """The redacted item, with a record of the fields that changed."""
    names = [each.name for each in attrs.fields(Item) if each.eq and each.name != "redacted"]
    if not (changed := [name for name in names if getattr(original, name) != getattr(redacted, name)]):
        return redacted
    # Two ids or cases must not become one.
    labels: dict[str, Any] = {
        name: f"{label}-{hashlib.sha256(ascii((salt, getattr(original, name))).encode()).hexdigest()[:6]}"
        for name in ("id", "case")
        if name in changed and (label := getattr(redacted, name)) is not None and getattr(original, name)
    }
    return evolve(redacted, redacted=tuple(dict.fromkeys([*original.redacted, *changed])), **labels)


def _withheld(item: Item, call: Call) -> Item:
    """Not even the error's text or the item's id is kept, since either may hold what was to be hidden."""
    what = f"raised {type(call.error).__name__}" if call.error else f"returned {type(call.value).__name__}"
    log.warning("the redact hook %s, so an item was withheld", what)
    failed = None if item.error is None else "withheld"
    return Item(
        repetition=item.repetition,
        error=failed,
        unreadable=f"the redact hook {what}, so the item was withheld",
    )
