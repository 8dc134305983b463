"""Comparing an answer with a reference as what it is: JSON, a number or words."""

import re
from typing import Any

from evalnest.metrics.code.answers import units
from evalnest.metrics.code.answers.doubts import doubt
from evalnest.metrics.code.answers.names import without_kind
from evalnest.metrics.code.answers.near_forms import may_say_the_same
from evalnest.metrics.code.answers.reference import ReferenceAnswer, read_reference
from evalnest.metrics.code.answers.restating import restated
from evalnest.metrics.code.differences import describe_difference
from evalnest.metrics.code.mentions import Place, mentions
from evalnest.metrics.code.numbers import NUMBER, spellings
from evalnest.metrics.code.scoring import show
from evalnest.metrics.code.tokenization import WordedText, comparable, fold
from evalnest.model import Item
from evalnest.model.matchers import Undecided, compile_pattern, matches
from evalnest.model.paths import parse_container

_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL).fullmatch
_REASONING = re.compile(r"^<(think|thinking|reasoning)>.*?(?:</\1>|\Z)|^.*?</think>", re.DOTALL).sub
"""Some chat templates put the opening tag in the prompt."""


def references_of(item: Item) -> list[str]:
    """The expected output and the other right answers, without blank ones."""
    given = (item.expected_output, *item.references)
    if item.references and all(isinstance(json_in(text or ""), list) for text in (given[0], item.response)):
        # A list in a file is read both as one answer and as a choice. An answer that is a list settles it.
        given = tuple(text for text in given if isinstance(json_in(text or ""), list))
    return [text for each in given if each and (text := each.strip())]


def _answer_of(item: Item) -> str:
    """The response without the reasoning that some models put before it."""
    response = (item.response or "").strip().replace("{,}", ",")  # LaTeX groups digits so.
    return _REASONING("", response).strip() if "<" in response else response


def fault_as_whole(item: Item, reference: str, *, ignore_case: bool) -> str | None:
    """How the response differs from the reference, if it does. Raises `Undecided`."""
    response = _answer_of(item)
    if item.response == reference or comparable(response, ignore_case=ignore_case) == comparable(
        reference, ignore_case=ignore_case
    ):
        return None
    if (expected := parse_container(reference)) is not None:
        return _json_fault(expected, json_in(response))
    if (number := _number(reference)) is not None and number == _number(response):
        return None
    return f"expected {show(reference)}, got {show(response)}"


def fault_as_part(item: Item, reference: str, *, ignore_case: bool, whole_words: bool) -> str | None:
    """Why the response does not hold the reference, if it does not. Raises `Undecided`."""
    if reference in (item.response, response := _answer_of(item)):
        return None
    if (expected := parse_container(reference)) is not None:
        opening, closing = "{}" if isinstance(expected, dict) else "[]"
        inside = parse_container(response[response.find(opening) : response.rfind(closing) + 1])
        whole = json_in(response)
        return _json_fault(expected, inside if whole is None else whole)
    # As mere text, 5 would be found in 15 and in -5.
    by_words = whole_words or re.search(r"\d", reference) is not None
    if by_words and (due := read_reference(reference)).words:
        in_case = ignore_case or all(letters in response for letters in re.findall(r"[^\W\d]+", reference))
        found = in_case and _holds(response, due, item.query or "")
    else:
        found = comparable(reference, ignore_case=ignore_case) in comparable(
            response, ignore_case=ignore_case
        )
    return None if found else f"the response lacks {show(reference)}"


def json_in(response: str) -> Any:
    """The object or list that a response is, bare or in a Markdown fence. None if it is neither."""
    fenced = _FENCED(response.strip())
    return parse_container(fenced[1] if fenced else response)


def _holds(response: str, due: ReferenceAnswer, query: str) -> bool:
    said = WordedText(response)
    found = _find(said, due)
    if not found and (other := restated(said.cased, due)) != said.cased:
        found = _find(WordedText(other), due)
    if not found and (short := without_kind(due, query)):
        found = _find(said, short)
    if found:
        if why := doubt(*found, query):
            raise Undecided(f"the response has {show(due.text)} {why}")
        return True
    if may_say_the_same(said, due, query):
        raise Undecided(f"the response may have {show(due.text)} in another form")
    return False


def _find(said: WordedText, due: ReferenceAnswer) -> tuple[WordedText, list[Place], ReferenceAnswer] | None:
    places = mentions(said, due.words)
    if due.unit:
        places = [each for each in places if units.may_be_in(due.unit, said.folded, each)]
    return (said, places, due) if places else None


def _number(text: str) -> list[str] | None:
    found = compile_pattern(NUMBER).fullmatch(fold(text))
    return None if found is None else [*spellings(found[0]), *compile_pattern(r"\p{Sc}").findall(found[0])]


def _json_fault(expected: Any, actual: Any) -> str | None:
    if actual is None:
        return f"expected the JSON {show(expected)}, but the response is not JSON"
    try:
        return None if matches(expected, actual) else describe_difference("", expected, actual)
    except RecursionError:
        raise Undecided("the JSON nests too deeply") from None
