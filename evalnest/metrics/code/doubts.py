"""Whether a response that has the words of a reference gives them as its answer."""

import re
from functools import lru_cache
from typing import NamedTuple

from evalnest.metrics.code import units
from evalnest.metrics.code.mentions import Place
from evalnest.metrics.code.tokenization import WordedText, fold

_CONTEXT = 28
"""How many characters on each side of a mention are read."""
_MOST_MENTIONS = 50
_MARKUP = re.compile(r"""[*_`"“”„«»「」\[\]{}\\'](?<!\w'(?=\w))""").sub

_DENIED_BEFORE = re.compile(
    r"(?:(?:\b(?:not|never|non|neither|nor|(?:other|rather) than|instead of|nicht|keine?|pas|niet|no es"
    r"|n[aã]o(?: é)?|non è|не|ليست?)|n't)(?: (?:a|an|the|in|be))?[\s-]+[$€£]?"
    r"|(?:不是|不在|并非|並非|ไม่ใช่) ?)$"
).search
_DENIED_AFTER = re.compile(
    r"\s+(?:(?:is|are|was|were)(?: not|n't| wrong| incorrect)|değil|नहीं)(?!\w)|\? no\b"
    r"| ?(?:では[なあ]|じゃ[なあ]|不是|[이가] 아[니닙])"
).match
_HEDGED_BEFORE = re.compile(
    r"(?:\bor (?:an? |the |in )?[$€£]?|或者?|还是|หรือ|\b(?:anti|ex|semi|pseudo)-)$"
).search
_HEDGED_AFTER = re.compile(r",?\s+\(?or\b|\. or (?:maybe|perhaps)|或|还是|หรือ|-(?:free|like)\b").match
_CORRECTED = re.compile(
    r"\b(?:(?:but|however,?) (?:it(?:'s| is| was) )?(?:actually|in fact)|(?:actually,?|no,) it(?:'s| is| was)"
    r"|(?:correct|right|real|actual|final) answer(?: is|:)|(?:that|this|which) is (?:wrong|incorrect))(?!\w)"
).search

_CHANGED_BEFORE = re.compile(
    r"(?:\b(?:minus|negative|(?:more|less|fewer|greater) than|at (?:least|most)|up to|over|under|above|below"
    r"|between(?: \S+ and)?|root of|half of) |\d ?(?:[-–—~至到/^]|to|through|and a) ?|\bsqrt ?|frac\d*"
    r"|[<≤≥≠±√负負] ?|[^-=\n]>=? ?|^>|百分之)[$€£]?$"
).search
_CHANGED_AFTER = re.compile(
    r"(?i:[ -]?(?:hundreds?|thousands?|[mb]il+i[oa]\w*|millones|trillions?|dozens?|lakhs?|crores?"
    r"|k|bn|mn|mio|mrd|тыс\w*|млн|млрд|миллион\w*"
    r"|squared|cubed|pi|π|and an? (?:half|quarter|third)|thirds|quarters of"
    r"|ths|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths|below zero|bce?)\b)| ?(?:[MB]|MM)\b"
    r"| ?(?:[百千万萬亿億만억]|以[上下]|ล้าน|พัน|แสน|หมื่น)|[ +]\d+/\d|\+(?! ?\d)| ?[x×] ?10\^"
    r"|%? ?(?:[-–—~至到/]|to |through ) ?[$€£]?\d++(?![-/]\d)"
).match
_MIXED_NUMBER = re.compile(r"\d[ +]$").search
_NOUN = re.compile(
    r" (?!(?:in|on|at|for|per|each|a|an|the|and|as|to|of|after|from|is|was|with|if|total|left)\b)[a-z]"
).match
_RESULT = re.compile(r"(?:\b(?:is|are|equals|makes|gives|get|answer|total)\b|=)\W+\d|=\d").search

_RENAMING = re.compile(
    r"(?i)\b(?:new|old|(?:north|south|east|west)(?:ern)?|upper|lower|inner|outer|central|equatorial|great|little"
    r"|latin|british|french|american|vice|deputy|san|santa|saint|st\.?|port|fort|baja|nuev[ao]|nov[ao]|nouvelle)"
    r"[ -]$"
).search
_RENAMING_UNSPACED = re.compile(
    r"(?:(?<![河山湖广廣云雲海江陕陝])[新南北东東西副]|[白尼弗]|赤道|分之|นิว)$"
).search
_RENAMED_UNSPACED = re.compile(r"[尼斯亚亞尔爾]|利[亚亞]|比[绍紹]|大[学學]|เหนือ|ใต้|ตะวัน(?:ออก|ตก)").match
_WORD_BEFORE = re.compile(r"(?:[\w,] (?=\w+ $)|(?=\b\w+-$))(\w+)[ -]$").search
"""The first word of a sentence has a capital anyway."""
_WORD_AFTER = re.compile(r"[ -](?!(?![IVX]+\b)[A-Z]{2,3}\b)(\w+)").match
"""A short code such as TX changes nothing, though II does."""
_HARMLESS = re.compile(
    "the|an?|i|is|was|in|of|at|by|to|and|mount|mt|lake|river|ocean|sea|desert|mountains|islands?|planet"
    "|airport|international|king|queen|sir|mrs?|ms|dr|president|professor|emperor"
).fullmatch
"""Small words, which a heading may capitalise, and what says only what kind of thing is named."""
_ASKS_PERSON = re.compile(
    r"\b(?:who|whom|whose|wer|qui|quién|кто|author|writer|poet|artist|painter|composer|scientist|president)\b"
).search

_CHOICES = ({"yes", "no"}, {"true", "false"}, set("abcde"), {"i"})
_EVERYDAY_WORDS = {"no", "a", "i"}


class ReferenceAnswer(NamedTuple):
    text: str
    said: WordedText
    words: list[str]
    """What to look for. Of an amount, only the number."""
    unit: units.Units
    before: str
    after: str
    """Its own signs around those words, such as > and +."""


@lru_cache(maxsize=256)
def read_reference(text: str) -> ReferenceAnswer:
    said = WordedText(text)
    words, unit = said.words, units.NO_UNIT
    if not words:
        return ReferenceAnswer(text, said, words, unit, "", "")
    if len(words) == 2 and _is_number(words[0]) and _names_a_unit(words[1], text):
        unit = units.unit_at(said.folded, *said.spans[0])
        words = words[:1] if unit else words
    elif _is_number(words[0]) or _is_number(words[-1]):
        unit = units.unit_at(said.folded, said.spans[0][0], said.spans[-1][1])
    before, after = said.folded[: said.spans[0][0]], said.folded[said.spans[len(words) - 1][1] :]
    return ReferenceAnswer(text, said, words, unit, _MARKUP("", before), _MARKUP("", after))


def _names_a_unit(word: str, reference: str) -> bool:
    """In $5m and 5M, it is a million."""
    return (word in units.NAMED or "°" in reference) and not re.search(r"[$€£¥₹]|\d ?M\b", reference)


def doubt(said: WordedText, places: list[Place], reference: ReferenceAnswer, query: str) -> str | None:
    """Why a response that has the reference at these places may still give another answer."""
    why = None
    for place in reversed(places[-_MOST_MENTIONS:]):
        before = _MARKUP("", said.cased[max(0, place[0] - _CONTEXT) : place[0]])
        after = _MARKUP("", said.cased[place[1] : place[1] + _CONTEXT])
        if before.endswith("(") and after.startswith(")"):
            before, after = before[:-1], after[1:]
        if _DENIED_BEFORE(before.casefold(), len(before) - 17) or _DENIED_AFTER(after.casefold()):
            if why is None:  # The last word on it counts.
                return "beside words that may deny it"
        elif not (why := _change(said, place, before, after, reference, query)):
            return _doubt_of_whole(said, places[-1][1], reference)
    return why


def _change(
    said: WordedText, place: Place, before: str, after: str, reference: ReferenceAnswer, query: str
) -> str | None:
    """How what stands around one mention may make it another answer."""
    first, last, lower = reference.words[0], reference.words[-1], before.lower()
    if _HEDGED_BEFORE(lower, len(lower) - 8) or _HEDGED_AFTER(after.lower()):
        return "only beside words that may change it"
    opens_on_number = _is_number(first) and not reference.before.strip("$€£ ")
    if opens_on_number and (_CHANGED_BEFORE(lower) or ("/" in first and _MIXED_NUMBER(lower))):
        return "only as part of another amount"
    if _is_number(last):
        changed = _CHANGED_AFTER(after)
        if (changed and changed[0] != reference.after) or (
            lower.endswith("$") and re.match(r"[mb]\b", after)
        ):
            return "only as part of another amount"
        if _has_other_unit(units.unit_at(said.folded, *place), after, reference, query):
            return "with another unit"
    name = said.cased[slice(*place)]
    if ("%" in name or "+" in name) and not {"%", "+"}.intersection(name) <= set(reference.said.folded):
        return "with another sign"
    if not _is_number(first) and _is_in_longer_name(before, name, after, reference.text, query):
        return "only as part of a longer name"
    return None


def _has_other_unit(unit: units.Units, after: str, reference: ReferenceAnswer, query: str) -> bool:
    """Where only one side has a unit, the question may have settled it."""
    if bool(unit) == bool(reference.unit):
        return False
    asked = units.asked_units(fold(query))
    if unit:
        return unit.isdisjoint(asked) and (bool(asked) or units.is_ratio(unit))
    return bool(_NOUN(after)) or (reference.unit.isdisjoint(asked) and not units.is_money(reference.unit))


def _is_in_longer_name(before: str, name: str, after: str, reference: str, query: str) -> bool:
    """York is not New York, but Shakespeare is William Shakespeare to one who asks who."""
    if not name.isascii() and (_RENAMING_UNSPACED(before, len(before) - 3) or _RENAMED_UNSPACED(after)):
        return True
    # Northern Ireland is a name, and northern Italy is not.
    if (found := _RENAMING(before, len(before) - 11)) and (
        not reference.islower() if name.islower() else found[0][0].isupper()
    ):
        return True
    if name.islower() or len(name) == 1 or (name.isupper() and (before + after).isupper()):
        return False
    is_capital = not before[before.rfind(" ", 0, -1) + 1 :].islower()
    left = _WORD_BEFORE(before) if is_capital and not any(map(str.isdecimal, name)) else None
    for neighbour in (left, _WORD_AFTER(after)):
        if neighbour and neighbour[1][0].isupper() and not _HARMLESS(word := fold(neighbour[1])):
            asked = fold(query)
            if word not in asked and not (neighbour is left and _ASKS_PERSON(asked)):
                return True
    return False


def _doubt_of_whole(said: WordedText, end: int, reference: ReferenceAnswer) -> str | None:
    rest, (word, *others) = said.folded[end:], reference.said.words
    if _CORRECTED(rest) or (not others and _is_number(word) and _RESULT(rest)):
        return "but goes on to another answer"
    if not others and _is_unclear_choice(said.folded.replace("_", ""), word):
        return "but not clearly as its choice"
    if _signs_differ(said.cased, reference.text):
        return "with another sign or unit"
    return None


def _is_number(word: str) -> bool:
    return word[-1].isdecimal() and not word[0].isalpha()


def _is_unclear_choice(response: str, choice: str) -> bool:
    """ "No idea" is not the answer no, and neither is a reply that also says yes."""
    options = next((each for each in _CHOICES if choice in each), None)
    if options is None:
        return False
    standing = options.intersection(re.findall(r"(?<![\w'.°])([a-z]{1,5})(?! *\w|['-]\w|\.\w)", response))
    if choice in _EVERYDAY_WORDS and choice not in standing:
        return not re.search(rf"\b{choice} is\b", response)
    return bool(standing - {choice})


def _signs_differ(response: str, reference: str) -> bool:
    """Words leave out what tells x < 5 from x > 5, km from km/h and mW from MW."""
    if reference.isalpha():
        return False
    if any(sign in reference and sign not in response for sign in "<>≤≥≠"):
        return True
    if not (unit := re.search(r"\d ?([A-Za-z]{1,3})\.?$", reference)):
        return False
    name = unit[1]
    written = re.findall(rf"\d ?({name})\b(/\w| per [hs])?", response, re.IGNORECASE)
    return bool(written) and all(per or {each[0], name[0]} == {"m", "M"} for each, per in written)
