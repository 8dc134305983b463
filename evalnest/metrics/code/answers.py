"""Comparing an answer with a reference as what it is: JSON, a number or words."""

import re
import unicodedata
from itertools import accumulate
from typing import Any

from evalnest.metrics.code.differences import describe_difference
from evalnest.metrics.code.numbers import NUMBER, spellings
from evalnest.metrics.code.scoring import show
from evalnest.metrics.code.tokenization import comparable, fold, words
from evalnest.model import Item
from evalnest.model.matchers import Undecided, compile_pattern, matches
from evalnest.model.paths import parse_container

_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL).fullmatch
_SUFFIX = re.compile(
    "[市省县縣区區県]|입니|예요|부터|까지|보다|처럼|한테|으로|[이였인은는가을를에의로와과도만요다라랑께야죠]"
).match
"""What joins a name without changing it: a place's rank in Chinese and Japanese, and Korean particles."""
_NEGATION = re.compile(r"\b(?:not|n t|\w+n t|never) $").search
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMERALS = {name: str(number) for number, name in enumerate(_SMALL_NUMBERS.split())}


def references_of(item: Item) -> list[str]:
    """The expected output and the other right answers, without blank ones."""
    given = (item.expected_output, *item.references)
    if item.references and all(isinstance(json_in(text or ""), list) for text in (given[0], item.response)):
        # A list in a file is read both as one answer and as a choice. An answer that is a list settles it.
        given = tuple(text for text in given if isinstance(json_in(text or ""), list))
    return [text for each in given if each and (text := each.strip())]


def fault_as_whole(response: str, reference: str, *, ignore_case: bool) -> str | None:
    """How the response differs from the reference, if it does. Raises `Undecided`."""
    response = response.strip()
    if comparable(response, ignore_case=ignore_case) == comparable(reference, ignore_case=ignore_case):
        return None
    if (expected := parse_container(reference)) is not None:
        return _json_fault(expected, json_in(response))
    if (number := _number(reference)) is not None and number == _number(response):
        return None
    return f"expected {show(reference)}, got {show(response)}"


def fault_as_part(response: str, reference: str, *, ignore_case: bool, whole_words: bool) -> str | None:
    """Why the response does not hold the reference, if it does not. Raises `Undecided`."""
    if (expected := parse_container(reference)) is not None:
        opening, closing = "{}" if isinstance(expected, dict) else "[]"
        inside = parse_container(response[response.find(opening) : response.rfind(closing) + 1])
        whole = json_in(response)
        return _json_fault(expected, inside if whole is None else whole)
    # As mere text, 5 would be found in 15 and in -5.
    by_words = whole_words or re.search(r"\d", reference) is not None
    if by_words and (due := words(reference)):
        found = _holds(response, reference, due)
        if not ignore_case:
            found = found and all(letters in response for letters in re.findall(r"[^\W\d]+", reference))
    else:
        found = comparable(reference, ignore_case=ignore_case) in comparable(
            response, ignore_case=ignore_case
        )
    return None if found else f"the response lacks {show(reference)}"


def json_in(response: str) -> Any:
    """The object or list that a response is, bare or in a Markdown fence. None if it is neither."""
    fenced = _FENCED(response.strip())
    return parse_container(fenced[1] if fenced else response)


def has_words(said: list[str], due: list[str]) -> bool:
    """Whether the words occur together. Outside ASCII, the same letters may be cut in other places."""
    phrase = " ".join(due)
    if f" {phrase} " in f" {' '.join(said)} ":
        return True
    if phrase.isascii() or not _has_numbers(said, due):
        return False
    text, letters, breaks = "".join(said), "".join(due), {0, *accumulate(map(len, said))}
    start = -1
    while (start := text.find(letters, start + 1)) >= 0:
        end = start + len(letters)
        if start in breaks and (end in breaks or _SUFFIX(text, end)):
            return True
    return False


def _holds(response: str, reference: str, due: list[str]) -> bool:
    if (units := _units(reference)) and (others := _units(response)) and units.isdisjoint(others):
        return False
    said = words(response)
    if has_words(said, due):
        *leads, _ = f" {' '.join(said)} ".split(f" {' '.join(due)} ")
        if leads and all(_NEGATION(lead[-20:] + " ") for lead in leads):
            raise Undecided(f"the response has {show(reference)} only after a negation")
        return True
    if _nearly_holds(_loose_words(response), _loose_words(reference)):
        raise Undecided(f"the response may have {show(reference)} in another form")
    return False


def _has_numbers(said: list[str], due: list[str]) -> bool:
    return all(word in said for word in due if word[-1].isdecimal())


def _units(text: str) -> set[str]:
    if text.isascii():
        return {sign for sign in "$%" if sign in text}
    return set(compile_pattern(r"[\p{Sc}%]").findall(unicodedata.normalize("NFKC", text)))


def _loose_words(text: str) -> list[str]:
    """Without accents, with 1.200 as a German reads it, and with small numbers in digits."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    regrouped = re.sub(r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?!\d)", r"\1\2", bare)
    return [_NUMERALS.get(word, word) for word in words(regrouped)]


def _nearly_holds(said: list[str], due: list[str]) -> bool:
    """Many languages join prefixes to a word or change its last vowel, which only a reader can judge."""
    if has_words(said, due):
        return True
    letters = "".join(due)
    stem = re.sub("(?<=...)[аяоеыиьαηο]σ?$", "", letters)
    return not letters.isascii() and _has_numbers(said, due) and stem in "".join(said)


def _number(text: str) -> list[str] | None:
    found = compile_pattern(NUMBER).fullmatch(fold(text))
    return None if found is None else [*spellings(found[0]), *_units(text)]


def _json_fault(expected: Any, actual: Any) -> str | None:
    if actual is None:
        return f"expected the JSON {show(expected)}, but the response is not JSON"
    try:
        return None if matches(expected, actual) else describe_difference("", expected, actual)
    except RecursionError:
        raise Undecided("the JSON nests too deeply") from None
