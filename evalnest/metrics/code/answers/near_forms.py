"""Whether a response that lacks the words of a reference may say the same in another form."""

import re
from collections.abc import Iterable
from functools import lru_cache

from evalnest.metrics.code.answers import notations, units
from evalnest.metrics.code.answers.names import DAYS_AND_MONTHS, KIND_WORDS
from evalnest.metrics.code.answers.reference import FUNCTION_WORDS, ReferenceAnswer, is_number
from evalnest.metrics.code.answers.rivals import names_same_option
from evalnest.metrics.code.mentions import has_numbers
from evalnest.metrics.code.tokenization import WordedText, words

_ENDING = re.compile(r"(?<=[a-z]{3})(?:ies|ied|y|e?s|ed|ing|e)$").sub
_LEAST_LIKENESS = 90
"""Colour is as like color as this, in percent, and Austria less like Australia."""
_ACRONYMS = re.compile(r"\b[A-Z]{2,6}\b").findall
_NAMES = re.compile(r"\b[A-Z][a-z]+(?: (?:(?:of|and|for|the) ){0,2}[A-Z][a-z]+)+").findall
_NEGATION = re.compile(
    r"\b(?:no(?! problem| worries)|not|non|nope|never|cannot|false|incorrect|wrong)\b|n't\b"
).search
_NOTHING = re.compile(r"\b(?:no|nothing|free|any)\b").search
_ASSENT = re.compile(r"\b(?:y|yes|yeah|yep|true|correct|right|sure|indeed|absolutely|certainly)\b").search
_UNIT_WORDS = {*units.NAMED, "square", "sq", "cubic"}
_VERBS = {"is", "are", "was", "were", "has", "have", "had"}
_POLARITY = {"yes": True, "true": True, "no": False, "false": False}


def may_say_the_same(response: WordedText, due: ReferenceAnswer, query: str) -> bool:
    if (is_yes := _POLARITY.get(due.said.folded.rstrip("."))) is not None:
        return _may_agree(response) if is_yes else _NEGATION(response.folded) is not None
    if due.words == ["0"] and _NOTHING(response.folded) and not any(map(is_number, response.words)):
        return True
    if names_same_option(response, due, query) or _may_reword_sentence(response, due.said):
        return True
    if _may_be_same_amount(response, due) or notations.have_same_date_or_time(
        response.folded, due.said.folded
    ):
        return True
    said, wanted = notations.in_one_notation(response.cased, due.said.cased)
    has_its_numbers = _has_in_order(said.words, filter(is_number, wanted.words))
    if has_its_numbers and due.unit and is_number(number := wanted.words[0]):
        places = (place for word, place in zip(said.words, said.spans, strict=True) if word == number)
        return any(units.may_be_in(due.unit, said.folded, place) for place in places)
    return _has_letters(said.words, wanted.words) or (
        has_its_numbers
        and (
            _has_every_word(said.words, wanted.words)
            or _has_initials(said.cased, wanted.cased)
            or _has_part(said, wanted, query)
        )
    )


def _may_reword_sentence(said: WordedText, due: WordedText) -> bool:
    """A reference that is a sentence has more words than a right answer needs."""
    verb = next((at for at, word in enumerate(due.words) if at and word in _VERBS), None)
    if verb is None or not said.words or len(due.words) < 3:
        return False
    content = [at for at, word in enumerate(due.words) if word not in FUNCTION_WORDS]
    names = [at for at in content if is_number(due.words[at]) or due.cased[due.spans[at][0]].isupper()]
    has_names = all(due.words[at] in said.words for at in names)
    if due.words[0] in _POLARITY:
        return said.words[0] == due.words[0] and (has_names or len(said.words) == 1)
    is_part = set(said.words) <= set(due.words) and not FUNCTION_WORDS.issuperset(said.words)
    point = [at for at in names if at > verb] or [at for at in content if at > verb]
    return is_part or (has_names and bool(point) and all(due.words[at] in said.words for at in point))


def _may_agree(response: WordedText) -> bool:
    opening = re.split(r"[.!?\n]", response.folded, maxsplit=1)[0]
    return not _NEGATION(opening) and (len(response.words) > 2 or _ASSENT(opening) is not None)


def _has_in_order(whole: Iterable[str], parts: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(part in rest for part in parts)


def _may_be_same_amount(said: WordedText, due: ReferenceAnswer) -> bool:
    wanted = units.amounts(due.said)
    if len(due.words) > 1 and not due.unit:  # Only the total of 1 hour 30 minutes will do.
        wanted = {total for *_, total in units.sums(due.said)}
    elif not due.unit and "%" not in said.folded and "percent" not in said.folded:
        return False
    return bool(wanted) and not wanted.isdisjoint(units.amounts(notations.with_small_numbers(said)))


def _has_letters(said: list[str], due: list[str]) -> bool:
    """Wi-Fi is wifi. Many languages also join prefixes to a word, or change its last vowel."""
    letters = "".join(due)
    if not letters.isascii():
        stem = re.sub("(?<=...)[аяоеыиьαηο]σ?$", "", letters)
        return has_numbers(said, due) and stem in "".join(said)
    if letters not in "".join(said):
        return False
    is_one_number = len(due) == 1 and is_number(letters) and len(letters) < 7  # Unlike a phone number.
    pattern = re.escape(letters) if is_one_number else " ?".join(map(re.escape, letters))
    return re.search(f" {pattern} ", f" {' '.join(said)} ") is not None


def _has_every_word(said: list[str], due: list[str]) -> bool:
    """In any order, inflected or spelt a little differently."""
    from rapidfuzz import fuzz, process

    stems = set(map(_stem, said))
    content = [word for word in due if word not in FUNCTION_WORDS or len(word) == 1]
    return bool(content) and all(
        _stem(word) in stems
        or (
            word.isalpha() and process.extractOne(word, said, scorer=fuzz.ratio, score_cutoff=_LEAST_LIKENESS)
        )
        for word in content
    )


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return word[:3] if word in DAYS_AND_MONTHS else _ENDING("", word)


def _has_initials(said: str, due: str) -> bool:
    """US may be the United States, and either may be the USA."""
    if _ACRONYMS(due) == [due]:
        wanted, offered = due, _ACRONYMS(said) + [_initials(name) for name in _NAMES(said)]
    elif _NAMES(due) == [due]:
        wanted, offered = _initials(due), _ACRONYMS(said)
    else:
        return False
    return any(wanted.startswith(each) or each.startswith(wanted) for each in offered)


def _initials(name: str) -> str:
    return "".join(word[0] for word in name.split() if word.istitle() and word != "The") or name


def _has_part(said: WordedText, due: WordedText, query: str) -> bool:
    """Einstein may be Albert Einstein, and 5 may be 5 apples. Hans Einstein and 5 pears are not."""
    content = [at for at, word in enumerate(due.words) if word not in FUNCTION_WORDS]
    is_name = all(due.cased[due.spans[at][0]].isupper() for at in content)
    common = KIND_WORDS.union(words(query)) if is_name else KIND_WORDS
    anchors = {due.words[at]: at for at in content if is_name or is_number(due.words[at])}
    found = [(at, anchors[word]) for at, word in enumerate(said.words) if word in anchors]
    return any(said.words[at] not in common for at, _ in found) and not any(
        _is_replaced(said, at, due, due_at, step) for at, due_at in found for step in (-1, 1)
    )


def _is_replaced(said: WordedText, at: int, due: WordedText, due_at: int, step: int) -> bool:
    """Whether another word stands next to a shared one, in the place of the reference's."""
    if not (0 <= at + step < len(said.words) and 0 <= due_at + step < len(due.words)):
        return False
    word, wanted = said.words[at + step], due.words[due_at + step]
    if _gap(said, at, step) not in (" ", _gap(due, due_at, step)) or _UNIT_WORDS & {word, wanted}:
        return False
    if (word in FUNCTION_WORDS and len(word) > 1) or (word in KIND_WORDS and wanted not in KIND_WORDS):
        return False
    if due.cased[due.spans[due_at + step][0]].isupper() and said.cased[said.spans[at + step][0]].islower():
        return said.cased.islower()
    return word != wanted and not _abbreviates(*sorted((word, wanted), key=len))


def _abbreviates(short: str, long: str) -> bool:
    """Mt stands for Mount and F for Fitzgerald, but I does not stand for II."""
    is_numeral = not long.isalpha() or not long.strip("ivx")
    return len(short) <= 4 and not is_numeral and short[0] == long[0] and _has_in_order(long, short)


def _gap(text: WordedText, at: int, step: int) -> str:
    left, right = sorted((at, at + step))
    return text.folded[text.spans[left][1] : text.spans[right][0]]
