"""A reference as words to look for, and one mention of them in a response."""

import re
from functools import lru_cache
from typing import NamedTuple

from evalnest.metrics.code.answers import units
from evalnest.metrics.code.mentions import Place
from evalnest.metrics.code.tokenization import WordedText

_CONTEXT = 80
"""How many characters on each side of a mention are read."""
_MARKUP = re.compile(r"""[*_`"“”„«»「」\[\]{}\\'](?<!\w'(?=\w))""").sub
_ARTICLE = re.compile(r"^(?:[Tt]he|an?) (?=[^\W\d]{4})").sub
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the this that these those it its he his she her they their them i me my we us our you your
        who what which when where why how is are was were be been has have had do does did
        can could may might must shall should will would and or but if as so because since though while than
        at by for from in into of on per to with about after before between during over through under via
        all also each here just now only then there too""",
    )
)


class ReferenceAnswer(NamedTuple):
    text: str
    said: WordedText
    words: list[str]
    """What to look for. Of an amount, only the number."""
    unit: units.Units
    before: str
    after: str
    """What the reference itself has around those words, such as > and +."""


class Mention(NamedTuple):
    """The reference as the response writes it, with the text around it, less any markup."""

    place: Place
    before: str
    text: str
    after: str


@lru_cache(maxsize=256)
def read_reference(text: str) -> ReferenceAnswer:
    said = WordedText(_ARTICLE("", text))
    words, unit = said.words, units.NO_UNIT
    if not words:
        return ReferenceAnswer(text, said, words, unit, "", "")
    if len(words) == 2 and is_number(words[0]) and _names_a_unit(words[1], text):
        unit = units.unit_at(said.folded, *said.spans[0])
        words = words[:1] if unit else words
    elif is_number(words[0]) or is_number(words[-1]):
        unit = units.unit_at(said.folded, said.spans[0][0], said.spans[-1][1])
    before, after = said.folded[: said.spans[0][0]], said.folded[said.spans[len(words) - 1][1] :]
    return ReferenceAnswer(text, said, words, unit, _MARKUP("", before), _MARKUP("", after))


def _names_a_unit(word: str, reference: str) -> bool:
    """In $5m and 5M, it is a million."""
    return (word in units.NAMED or "°" in reference) and not re.search(r"[$€£¥₹]|\d ?M\b", reference)


def read_mention(said: WordedText, place: Place) -> Mention:
    start, end = place
    before = _MARKUP("", said.cased[max(0, start - _CONTEXT) : start])
    after = _MARKUP("", said.cased[end : end + _CONTEXT])
    if before.endswith("(") and after.startswith(")"):
        before, after = before[:-1], after[1:]
    return Mention(place, before, said.cased[start:end], after)


def is_number(word: str) -> bool:
    return word[-1].isdecimal() and not word[0].isalpha()
