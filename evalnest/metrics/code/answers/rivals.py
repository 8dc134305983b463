"""Whether a response that mentions the reference gives something else as its answer."""

import re
from collections.abc import Iterator

from evalnest.metrics.code.answers import units
from evalnest.metrics.code.answers.names import DAYS_AND_MONTHS, KIND_WORDS
from evalnest.metrics.code.answers.reference import FUNCTION_WORDS, ReferenceAnswer, is_number
from evalnest.metrics.code.mentions import Place, mentions
from evalnest.metrics.code.tokenization import WordedText, words

_BOLD = re.compile(r"\*\*[^*\n]{1,200}\*\*|\\boxed\{[^\n]{1,200}\}").finditer
_ANNOUNCES = re.compile(
    r"(?:\b(?:answer|choice|antwort|réponse|respuesta|actually|total|makes|gives|equals|get|leaves|leaving)\b"
    r"(?: (?:is|of|option))?|[=≈]|\d (?:is|are)|答案是?)\W*$|\b(?:so|therefore|thus|hence)\b[^\d.\n]*$"
).search
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:\n])\W*$").search
_AS_SUBJECT = re.compile(r"\** (?:is|was|has|had|won|beat|wrote|made|\w+ed|[A-Z]\w+)\b|\**\.").match
_CAPITALISED = re.compile(r"(?:\b[A-Z](?:\w+|\.) )+$").search
_HEADING_ENDS = re.compile(r"[^*\n]{0,40}(?::\*\*|\*\*:)").match
_NO_NAMES = FUNCTION_WORDS | KIND_WORDS | {"yes", "no", "sure", "ok", "okay", "done", "thanks", "hi", "hello"}
_YEAR = re.compile(r"1\d{3}|20\d\d").fullmatch
_ALTERNATIVES = re.compile(
    r"(?<![\w.])([\w.]++)(,? (?:or|vs\.?|versus|oder|ou|или) (?:an? |the |in )?|, )(?=([\w.]+))"
).findall
_LISTED = re.compile(r"(?:(?<!\S)\(?([A-Ea-e])[.)]|\n[-*]) (?:[Aa]n? |[Tt]he )?([\w.]+)").findall


def rivals(said: WordedText, places: list[Place], due: ReferenceAnswer, query: str) -> Iterator[Place]:
    """Where the response may give another answer.

    An answer usually comes before anything else of its kind, unless it is announced or in bold.
    """
    if len(said.words) == len(due.said.words):
        return
    asked = WordedText(query)
    bold = [found.span() for found in _BOLD(said.folded)]
    if any(_is_inside(place, bold) for place in places):
        return
    announced = is_announced(said, places[-1])
    first = 0 if announced else _start_of_phrase(said, places[0])
    known = {word[:5] for word in (*asked.words, *due.said.words) if word.isalpha()}
    known.update(asked.words, due.said.words)
    # A status such as Shipped has a capital only in the reference.
    is_name = said.cased[places[0][0]].isupper()
    echoed = set() if announced else _echo_rivals(said, asked, due)
    for word, place in zip(said.words, said.spans, strict=True):
        is_bold = bool(bold) and _is_inside(place, bold)
        is_new = (is_bold or place[0] < first) and not (
            word in known or (word.isalpha() and word[:5] in known)
        )
        if word in echoed or (
            is_new and _is_same_kind(said, word, place, due, is_bold=is_bold, is_name=is_name)
        ):
            yield place


def is_announced(said: WordedText, place: Place) -> bool:
    return _ANNOUNCES(said.folded[max(0, place[0] - 60) : place[0]]) is not None


def _start_of_phrase(said: WordedText, place: Place) -> int:
    """William is no rival of the Shakespeare that follows it."""
    before = said.cased[max(0, place[0] - 60) : place[0]]
    return place[0] - len(found[0]) if (found := _CAPITALISED(before)) else place[0]


def _is_inside(place: Place, spans: list[Place]) -> bool:
    return any(start <= place[0] < end for start, end in spans[:50])


def _is_same_kind(
    said: WordedText, word: str, place: Place, due: ReferenceAnswer, *, is_bold: bool, is_name: bool
) -> bool:
    """Whether both are names, years, amounts of one measure, or codes of one shape."""
    first, (start, end) = due.words[0], place
    if is_number(first):
        if not is_number(word) or bool(_YEAR(word)) != bool(_YEAR(first)) or (":" in word) != (":" in first):
            return False
        measures = {measure for measure, _ in units.unit_at(said.folded, *place)}
        return not due.unit or any(measure in measures for measure, _ in due.unit)
    if not (first.isalpha() and word.isalpha()):
        return _shape(word) == _shape(first)
    if word in _NO_NAMES or len(first) == 1 or first in ("yes", "no"):
        return False
    if first in DAYS_AND_MONTHS or word in DAYS_AND_MONTHS:
        return {first, word} <= DAYS_AND_MONTHS
    if is_bold and not _HEADING_ENDS(said.cased, end):  # It needs no capital to stand out.
        return True
    if not (is_name and said.cased[start].isupper()):
        return False
    # The first word of a sentence has a capital anyway.
    return not _OPENS_SENTENCE(said.cased[max(0, start - 6) : start]) or bool(_AS_SUBJECT(said.cased, end))


def _shape(code: str) -> str:
    return re.sub(r"\d", "0", re.sub(r"\D", "a", code))


def _echo_rivals(said: WordedText, asked: WordedText, due: ReferenceAnswer) -> set[str]:
    """A response may repeat the reference from the question, and choose or work out something else."""
    if not mentions(asked, due.words):
        return set()
    offered = [word for _, word in _LISTED(asked.cased)]
    for left, joint, right in _ALTERNATIVES(asked.cased):
        if joint != ", " or not (left.islower() or right.islower()):
            offered += [left, right]
    options = set(words(" ; ".join(offered)))
    found = set() if options.isdisjoint(due.words) else options - FUNCTION_WORDS - set(due.said.words)
    if is_number(due.words[0]):
        found |= set(filter(is_number, said.words)).difference(asked.words)
    return found


def names_same_option(said: WordedText, due: ReferenceAnswer, query: str) -> bool:
    """Where the question lists `B) Dolphin`, either half may stand for the other."""
    letters = re.findall(r"\b[A-E]\b(?! [a-z]{3})", said.cased)
    for letter, text in _LISTED(query):
        if letter and (option := words(text)[:1]):
            if due.words == [letter.lower()]:
                return not letters and option[0] in said.words
            if due.words[:1] == option and letter.upper() in letters:
                return True
    return False
