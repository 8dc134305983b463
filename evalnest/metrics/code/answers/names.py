"""Whether the words of a reference stand in the response for another thing."""

import re

from evalnest.metrics.code.answers.reference import FUNCTION_WORDS, Mention, ReferenceAnswer, read_reference
from evalnest.metrics.code.tokenization import fold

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
_PARTNER_BEFORE = re.compile(r"(\w+),? (?:and|&) $").search
_PARTNER_AFTER = re.compile(r"(?:, [A-Z]\w+)*,? (?:and|&) (\w+)").match
KIND_WORDS = frozenset(
    re.findall(
        r"\w+",
        """mount mt lake river ocean sea desert mountains island islands planet airport international
        king queen sir mr mrs ms dr president professor emperor""",
    )
)
"""What says only what kind of thing is named."""
DAYS_AND_MONTHS = frozenset(
    re.findall(
        r"\w+",
        """monday tuesday tues wednesday thursday thurs friday saturday sunday january february march april
        may june july august september sept october november december""",
    )
)
_HARMLESS = FUNCTION_WORDS | KIND_WORDS
_ASKS_PERSON = re.compile(
    r"\b(?:who|whom|whose|wer|qui|quién|кто|author|writer|poet|artist|painter|composer|scientist|president)\b"
).search
_ASKS_THING = re.compile(r"(?i)\b(?:what|which|name)\b").search
_NOUN_AFTER = re.compile(
    r" (?!today|tomorrow|outside|again|instead|right|most)([a-z]{3,})\b(?<!s)(?<!ed|ly)"
).match
_ADDRESS_BEGAN, _ADDRESS_GOES_ON = re.compile(r"[a-z][.@]").match, re.compile(r"[.@][a-z]").match
_PRONOUN_AFTER = re.compile(r" (?:I|you|we|he|she|it|they)\b").match
_GRADE_SIGN = re.compile(r"[-–](?!\w)|[ -](?:minus|plus|negative|positive|sharp|flat)\b|[♯♭]").match


def without_kind(due: ReferenceAnswer, query: str) -> ReferenceAnswer | None:
    """To one who asks which river, the Amazon River is the Amazon."""
    *name, kind = due.text.split()
    is_asked = name and fold(kind) in KIND_WORDS and fold(kind) in fold(query)
    return short if is_asked and (short := read_reference(" ".join(name))).words else None


def other_name(mention: Mention, due: ReferenceAnswer, query: str) -> str | None:
    """How what stands around the mention may make it the name of something else."""
    is_in_address = _ADDRESS_GOES_ON(mention.after) or _ADDRESS_BEGAN(mention.before[-2:])
    if is_in_address or _is_in_longer_name(mention, due.text, query) or _is_in_compound(mention, query):
        return "only as part of a longer name"
    if _is_everyday_word(mention, due):
        return "only as an everyday word"
    if len(mention.text) <= 2 and (sign := _GRADE_SIGN(mention.after)) and sign[0] != due.after:
        return "with another sign"
    if mention.text[0].isupper():
        for partner in (_PARTNER_BEFORE(mention.before[-28:]), _PARTNER_AFTER(mention.after)):
            if _is_new_name(partner, query):
                return "only as one of several"
    return None


def _is_in_longer_name(mention: Mention, reference: str, query: str) -> bool:
    """York is not New York, but Shakespeare is William Shakespeare to one who asks who."""
    before, name, after = mention.before[-28:], mention.text, mention.after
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
    return _is_new_name(_WORD_AFTER(after), query) or (
        _is_new_name(left, query) and not _ASKS_PERSON(fold(query))
    )


def _is_new_name(found: re.Match[str] | None, query: str) -> bool:
    if found is None or not found[1][0].isupper():
        return False
    return (word := fold(found[1])) not in _HARMLESS and word not in fold(query)


def _is_in_compound(mention: Mention, query: str) -> bool:
    """To one who asks which gas, carbon dioxide is not carbon."""
    name = mention.text
    is_common_noun = name.islower() or (name.istitle() and not mention.before.strip())
    if not is_common_noun or name.endswith("ed") or not (found := _NOUN_AFTER(mention.after)):
        return False
    return found[1] not in _HARMLESS and bool(_ASKS_THING(query)) and found[1][:4] not in fold(query)


def _is_everyday_word(mention: Mention, due: ReferenceAnswer) -> bool:
    """US is not us, and May is not may."""
    if len(due.words) > 1 or due.words[0] not in FUNCTION_WORDS or len(due.words[0]) == 1:
        return False
    stands_alone = not re.search(r"\w", mention.before + mention.after)
    return not stands_alone and (mention.text not in due.text or bool(_PRONOUN_AFTER(mention.after)))
