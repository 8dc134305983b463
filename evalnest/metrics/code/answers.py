"""Comparing an answer with a reference as what it is: JSON, a number or words."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from evalnest.metrics.code import units
from evalnest.metrics.code.differences import describe_difference
from evalnest.metrics.code.doubts import ReferenceAnswer, doubt, read_reference
from evalnest.metrics.code.mentions import has_numbers, mentions
from evalnest.metrics.code.numbers import NUMBER, spellings
from evalnest.metrics.code.scoring import show
from evalnest.metrics.code.tokenization import WordedText, comparable, fold, words
from evalnest.model import Item
from evalnest.model.matchers import Undecided, compile_pattern, matches
from evalnest.model.paths import parse_container

_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL).fullmatch
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMERALS = {name: str(number) for number, name in enumerate(_SMALL_NUMBERS.split())}
_SCALES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9, "万": 10**4, "亿": 10**8}
_SCALED = re.compile(rf"(?<![\d.,])(\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_SCALES)})(?![A-Za-z])")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY, _MONTH = r"\d\d?(?:st|nd|rd|th)?", rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DATES = re.compile(
    rf"(?<!\d)(?:\d{{4}}[-/.年]\d\d?[-/.月]\d\d?|(?:\d\d?[-/.]\d\d?[-/.]"
    rf"|(?:{_MONTH} {_DAY}|{_DAY}\.? (?:of )?{_MONTH}),? )\d{{4}})(?!\d)"
).findall


def references_of(item: Item) -> list[str]:
    """The expected output and the other right answers, without blank ones."""
    given = (item.expected_output, *item.references)
    if item.references and all(isinstance(json_in(text or ""), list) for text in (given[0], item.response)):
        # A list in a file is read both as one answer and as a choice. An answer that is a list settles it.
        given = tuple(text for text in given if isinstance(json_in(text or ""), list))
    return [text for each in given if each and (text := each.strip())]


def fault_as_whole(item: Item, reference: str, *, ignore_case: bool) -> str | None:
    """How the response differs from the reference, if it does. Raises `Undecided`."""
    response = (item.response or "").strip()
    if comparable(response, ignore_case=ignore_case) == comparable(reference, ignore_case=ignore_case):
        return None
    if (expected := parse_container(reference)) is not None:
        return _json_fault(expected, json_in(response))
    if (number := _number(reference)) is not None and number == _number(response):
        return None
    return f"expected {show(reference)}, got {show(response)}"


def fault_as_part(item: Item, reference: str, *, ignore_case: bool, whole_words: bool) -> str | None:
    """Why the response does not hold the reference, if it does not. Raises `Undecided`."""
    if (response := item.response or "").strip() == reference:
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
    places = mentions(said, due.words)
    if due.unit:
        places = [each for each in places if (units.unit_at(said.folded, *each) or due.unit) & due.unit]
    if places:
        if why := doubt(said, places, due, query):
            raise Undecided(f"the response has {show(due.text)} {why}")
        return True
    if (
        _may_be_same_amount(said, due)
        or _nearly_holds(response, due)
        or _may_be_same_date(response, due.text)
    ):
        raise Undecided(f"the response may have {show(due.text)} in another form")
    return False


def _may_be_same_amount(said: WordedText, due: ReferenceAnswer) -> bool:
    has_unit = due.unit or (len(due.words) == 1 and ("%" in said.folded or "percent" in said.folded))
    return bool(has_unit) and not units.amounts(due.said).isdisjoint(units.amounts(said))


def _loose_words(text: str) -> list[str]:
    """Without accents or the dots of U.S., with 1.200 as a German reads it, and with numbers in signs."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    bare = re.sub(r"(?<=\b[A-Za-z])\.(?=[A-Za-z]\b)", "", bare)
    bare = _SCALED.sub(lambda found: f"{Decimal(found[1]) * _SCALES[found[2]]:f} ", bare)
    bare = re.sub(r"(?i)\b(?:minus|negative) (?=\d)", "-", re.sub(r"(?<=\d) (?:to|and) (?=\d)", " ", bare))
    regrouped = re.sub(r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?!\d)", r"\1\2", bare)
    return [_NUMERALS.get(word, word) for word in words(regrouped)]


def _may_be_same_date(response: str, reference: str) -> bool:
    """Whether both have a date with the same parts, and write it in different ways."""
    due = _dates(reference)
    return bool(due) and any(
        parts == wanted and form != other for form, parts in _dates(response) for other, wanted in due
    )


def _dates(text: str) -> list[tuple[str, list[int]]]:
    """The form of each date, and its day, month and year in order of size."""
    found = []
    for date in _DATES(text.lower()):
        months = [number for number, name in enumerate(_MONTHS, 1) if name in date]
        form = re.sub("[a-z]+", "a", re.sub(r"\d{1,2}", "0", date))
        found.append((form, sorted([*months, *map(int, re.findall(r"\d+", date))])))
    return found


def _nearly_holds(response: str, reference: ReferenceAnswer) -> bool:
    """Many languages join prefixes to a word or change its last vowel, which only a reader can judge."""
    said, due = _loose_words(response), _loose_words(reference.text)
    if reference.unit:  # Its number may be written in another way, but not stand with another unit.
        return due[0] in said and (reference.words[0] not in words(response))
    if f" {' '.join(due)} " in f" {' '.join(said)} ":
        return True
    letters = "".join(due)
    stem = re.sub("(?<=...)[аяоеыиьαηο]σ?$", "", letters)
    return not letters.isascii() and has_numbers(said, due) and stem in "".join(said)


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
