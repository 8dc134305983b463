"""Whether a response that has the words of a reference gives them as its answer."""

import re
from itertools import islice

from evalnest.metrics.code.answers.amounts import other_amount
from evalnest.metrics.code.answers.names import other_name
from evalnest.metrics.code.answers.reference import Mention, ReferenceAnswer, is_number, read_mention
from evalnest.metrics.code.answers.rivals import is_announced, rivals
from evalnest.metrics.code.mentions import Place
from evalnest.metrics.code.scoring import show
from evalnest.metrics.code.tokenization import WordedText, words

_MOST_MENTIONS = 50

_DENIED_BEFORE = re.compile(
    r"(?:(?:\b(?:not|never|non|neither|nor|(?:other|rather) than|instead of|nicht|keine?|pas|niet|no es"
    r"|no longer|n[aã]o(?: é)?|non è|не|ليست?)|n't)(?: (?:a|an|the|in|be))?[\s-]+[$€£]?"
    r"|(?:不是|不在|并非|並非|ไม่ใช่) ?)$"
).search
_DENIED_AFTER = re.compile(
    r"\s+(?:(?:is|are|was|were|has|had|ca|could|would) ?(?:n?not|n't|never|no longer|wrong|incorrect)"
    r"|used to|ist nicht|n'est pas|no es|değil|नहीं)(?!\w)|\? no\b"
    r"| ?[:=] ?(?:false|no)(?= ?(?:[.,;\n]|$))"
    r"| ?(?:では[なあ]|じゃ[なあ]|不是|[이가] 아[니닙])"
).match
_CLAUSES = re.compile(r"[,;:!?()\n—，。]|\.(?!\d)| [-–] |\b(?:but|so|because|sondern|mais|sino)\b").split
_UNASSERTED = re.compile(
    r"\b(?:not(?! only)|never|no|nor|neither|none|nobody|nothing|cannot|unable|hardly|without|except|unlike"
    r"|doubt|unlikely|false|myth|failed to|used to|formerly|originally|previous|previously|if|unless|whether"
    r"|(?:many|some|people|often) (?:\w+ )?(?:say|think|believe|assume)"
    r"|nicht|kein\w*|pas|niet|não|не)\b|n't\b"
).search
"""What keeps the rest of its clause from being a claim."""
_NOT_YET = re.compile(
    r"\b(?:once|until|when|as soon as|tried|trying|expect\w*|hop\w+|to get|será|wird)\b"
    r"|(?:\b(?:will|would|should|must|can|could|may|might|to)|'ll)(?: \w+ly| soon)? (?:be|get) $"
    r"|\b(?:partially|partly|almost|nearly|being|feel|finished|to) $"
).search
_NO_LONGER = re.compile(" until").match
_IN_QUESTION = re.compile(r"[^.!,;\n。]*[?？]").match
_HEDGED_BEFORE = re.compile(
    r"(?:\bor (?:an? |the |in )?[$€£]?|或者?|还是|หรือ|\b(?:anti|ex|semi|pseudo)-)$"
).search
_HEDGED_AFTER = re.compile(r",?\s+\(?or\b|\. or (?:maybe|perhaps)|或|还是|หรือ|-(?:free|like)\b").match
_CORRECTED = re.compile(
    r"\b(?:(?:but|however,?) (?:it(?:'s| is| was) )?(?:actually|in fact)|(?:actually,?|no,) it(?:'s| is| was)"
    r"|(?:correct|right|real|actual|final) answer(?: is|:)|(?:that|this|which) is (?:wrong|incorrect)"
    r"|wait(?=[,.:…—])|correction:|i meant?)(?!\w)"
).search
_RESULT = re.compile(
    r"(?:\b(?:is|are|equals|makes|gives|get|answer|total|now has|so|therefore|thus|leav\w+)\b|=)\W+\d|=\d"
).search

_JOINED_BEFORE = re.compile(r"[^\W\d_]_$").search
_JOINED_AFTER = re.compile(r"_[^\W\d_]").match
_ADDRESS_BEFORE = re.compile(r"\w[.+-]$").search
_IS_TERM = re.compile(r"\d*[xyz](?:\^\d+)?|[a-z]{2,6}\([\w^]+\)").fullmatch
_OPERATOR_BEFORE = re.compile(r"(?:[\w)] ?[-+/^] ?|-)$").search
_OPERATOR_AFTER = re.compile(r"\)? ?[-+/^] ?(?:[\d(]|[a-z]\b)").match
_STATED_LABEL = re.compile(r"\A\W*+(?:label|sentiment|intent|verdict)[*\"]*:(.+)").match

_CHOICES = ({"yes", "no"}, {"true", "false"}, set("abcde"), {"i"})
_EVERYDAY_WORDS = {"no", "a", "i"}


def doubt(said: WordedText, places: list[Place], due: ReferenceAnswer, query: str) -> str | None:
    """Why a response that has the reference at these places may still give another answer."""
    why = None
    for place in reversed(places[-_MOST_MENTIONS:]):
        mention = read_mention(said, place)
        if _is_denied(mention):
            if why is None:  # The last word on it counts.
                return "beside words that may deny it"
        elif not (why := _doubt_of_mention(said, mention, due, query)):
            return _doubt_of_whole(said, places, due) or _doubt_of_rivals(said, places, due, query)
    return why


def _is_denied(mention: Mention) -> bool:
    return bool(_DENIED_BEFORE(mention.before[-20:].casefold()) or _DENIED_AFTER(mention.after.casefold()))


def _doubt_of_mention(said: WordedText, mention: Mention, due: ReferenceAnswer, query: str) -> str | None:
    if _is_part_of_expression(said, mention, due):
        return "inside a longer name or expression"
    before = mention.before.lower()
    if hedge := _HEDGED_BEFORE(before, len(before) - 8) or _HEDGED_AFTER(mention.after.lower()):
        return f"only beside {show(hedge[0].strip(' ,.('))}"
    is_asked = _IN_QUESTION(mention.after) and "?" not in due.said.folded
    clause = _CLAUSES(before)[-1]
    if is_asked or _UNASSERTED(clause) or _is_unfulfilled(mention, clause, query):
        return "but may not assert it"
    if any(sign in mention.text and sign not in due.said.folded for sign in "%+"):
        return "with another sign"
    return other_amount(said, mention, due, query) or (
        None if is_number(due.words[0]) else other_name(mention, due, query)
    )


def _is_part_of_expression(said: WordedText, mention: Mention, due: ReferenceAnswer) -> bool:
    """As of the label top_up_failed, the address tech-support@acme.com or the term 2x + 1."""
    start, end = mention.place
    before, after = said.cased[max(start - 4, 0) : start], said.cased[end : end + 6]
    if _JOINED_BEFORE(before) or _JOINED_AFTER(after) or ("@" in due.text and _ADDRESS_BEFORE(before)):
        return True
    return bool(_IS_TERM(due.text) and (_OPERATOR_BEFORE(before) or _OPERATOR_AFTER(after)))


def _is_unfulfilled(mention: Mention, clause: str, query: str) -> bool:
    """An order that will be shipped is not shipped, though it may be so on Friday."""
    if not mention.text.islower() or is_number(mention.text):
        return False
    found = _NOT_YET(clause) or _NO_LONGER(mention.after)
    return found is not None and found[0].split()[0] not in words(query)


def _doubt_of_whole(said: WordedText, places: list[Place], due: ReferenceAnswer) -> str | None:
    rest, (word, *others) = said.folded[places[-1][1] :], due.said.words
    if _CORRECTED(rest) or (not others and is_number(word) and _RESULT(rest)):
        return "but goes on to another answer"
    label = words(stated[1]) if (stated := _STATED_LABEL(said.folded)) else []
    if len(label) == 1 and label != due.words and due.text.isalpha() and not is_announced(said, places[-1]):
        return "but states another label"
    if not others and _is_unclear_choice(said, places, word):
        return "but not clearly as its choice"
    # Words leave out what tells x < 5 from x > 5.
    if not due.text.isalpha() and any(sign in due.text and sign not in said.cased for sign in "<>≤≥≠"):
        return "with another sign"
    return None


def _doubt_of_rivals(said: WordedText, places: list[Place], due: ReferenceAnswer, query: str) -> str | None:
    for place in islice(rivals(said, places, due, query), _MOST_MENTIONS):
        if not _is_denied(rival := read_mention(said, place)):
            return f"but its answer may be {show(rival.text)}"
    return None


def _is_unclear_choice(said: WordedText, places: list[Place], choice: str) -> bool:
    """ "No idea" is not the answer no, and neither is a reply that also says yes."""
    options = next((each for each in _CHOICES if choice in each), None)
    if options is None:
        return False
    response = said.folded.replace("_", "")
    if (choice == "yes" and "unfortunately" in response) or re.search(rf"\? {choice}\b", response):
        return True
    announced = next((place for place in reversed(places) if is_announced(said, place)), None)
    if announced:  # The other options may be discussed before or after.
        response = re.split(r"[.):\n]", said.folded[announced[0] :].replace("_", ""), maxsplit=1)[0]
    standing = options.intersection(re.findall(r"(?<![\w'.°])([a-z]{1,5})(?! *\w|['-]\w|\.\w)", response))
    if choice in _EVERYDAY_WORDS and choice not in standing:
        return not re.search(rf"\b{choice} is\b", response)
    return bool(standing - {choice})
