"""Whether a number of the reference stands in the response for another amount."""

import re

from evalnest.metrics.code.answers import units
from evalnest.metrics.code.answers.reference import FUNCTION_WORDS, Mention, ReferenceAnswer, is_number
from evalnest.metrics.code.tokenization import WordedText, fold, words

_CHANGED_BEFORE = re.compile(
    r"(?:\b(?:minus|negative|(?:more|less|\w+er) than|at (?:least|most)|up to|over|under|above|below|step"
    r"|before|after|prior to|between(?: \S+ and)?|root of|half of"
    r"|point|(?:hundred|thousand)(?: and)?) |\b(?:pre|post)-"
    r"|\d ?(?:[-–—~至到/^,]|to|through|and(?: a)?) ?(?<!\d, )|\bsqrt ?|frac\d*"
    r"|[<≤≥≠±√负負] ?|[^-=\n]>=? ?|^>|百分之)[$€£]?$"
).search
_CHANGED_AFTER = re.compile(
    r"(?i:[ -]?(?:hundreds?|thousands?|[mb]il+(?:i[oa]\w*|ones)?|trillions?|dozens?|lakhs?|crores?|grand"
    r"|k|bn|mn|mio|mrd|тыс\w*|млн|млрд|миллион\w*"
    r"|squared|cubed|pi|π|(?:\w+ )?and (?:an? (?:half|quarter|third)|up|above)|thirds|quarters of"
    r"|ths|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths|below zero|bce?)\b)| ?(?:[MB]|MM)\b"
    r"| ?(?:[百千万萬亿億만억]|以[上下]|ล้าน|พัน|แสน|หมื่น)|[ +]\d+/\d|\+(?! ?\d)| ?(?:[x×]|times|cdot) ?10\^"
    r"|%? ?(?:[-–—~至到/]|to |through |and ) ?[$€£]?\d++(?![-/]\d)|,\d|'?s\b|h\d|(?:, \d+){2}"
).match
_MIXED_NUMBER = re.compile(r"\d[ +]$").search
_NEXT_WORD = re.compile(r" ?([a-z]+)").match
_NO_NOUNS = FUNCTION_WORDS | {"total", "left"}
_RATE_OR_POWER = re.compile(r" ?(?:[a-z]+ ?)?(?:/ ?[a-z]|\^\d|(?:per|an) [hms]|squared|cubed)").match
_UNIT_SYMBOL = re.compile(r"\d ?([A-Za-z]{2,4})\b").search
_CURRENCY_BEFORE = re.compile(r"\b([A-Z]{3}) ?\W?$|\b([A-Z]{1,2})\$$").search
_CURRENCY_AFTER = re.compile(r" ?(?:[a-z]+ )?\(?([A-Z]{3}\b|[A-Z]\w+(?= dollar))").match
_CLOCK_WORD = re.compile(r" ?(?:[ap]\.?m\b|o'clock|h\b|uhr\b)").match
_NUMBERED_LIST = re.compile(r"(?m)^\W{0,8}1[.)]\W").search
_LIST_MARKER = re.compile(r"(?:^|\n)\W*$").search


def other_amount(said: WordedText, mention: Mention, due: ReferenceAnswer, query: str) -> str | None:
    """How what stands around the mention may change its number."""
    first, last = due.words[0], due.words[-1]
    before, after = mention.before[-28:].lower(), mention.after
    opens_on_number = is_number(first) and not due.before.strip("$€£ ")
    if opens_on_number and (_CHANGED_BEFORE(before) or ("/" in first and _MIXED_NUMBER(before))):
        return "only as part of another amount"
    if is_number(last):
        changed = _CHANGED_AFTER(after)
        if (changed and changed[0] != due.after) or (before.endswith("$") and re.match(r"[mb]\b", after)):
            return "only as part of another amount"
        if _is_other_notation(mention, due, query) or _is_label(said, mention):
            return "only as another kind of number"
    elif not is_number(first):
        return None
    if _is_part_of_sum(mention) or ("," in mention.text and len(words(mention.text)) > len(due.words)):
        return "only as part of another amount"
    if _has_other_unit(said, mention, due, query) or _has_other_symbol(mention, due):
        return "with another unit"
    return "in another currency" if _has_other_currency(mention, due) else None


def _is_part_of_sum(mention: Mention) -> bool:
    """An amount such as 2 hours 30 minutes is neither of its parts."""
    before, after = mention.before[-28:], mention.after[:28]
    if not re.search(r"\d", before + after):
        return False
    inside = range(len(before), len(before) + len(mention.text))
    sums = units.sums(WordedText(before + mention.text + after))
    return any((major[0] in inside) != (minor[0] in inside) for major, minor, _ in sums)


def _is_other_notation(mention: Mention, due: ReferenceAnswer, query: str) -> bool:
    """The time 3:00 is not the count 3, and version 3.10 is not version 3.1."""
    if (":" in mention.text) != (":" in due.text):
        return not _CLOCK_WORD(mention.after.lower())
    is_version = (len(due.words) > 1 and not due.unit and not is_number(due.words[0])) or "version" in query
    return is_version and re.findall(r"\.\d+", mention.text) != re.findall(r"\.\d+", due.text)


def _is_label(said: WordedText, mention: Mention) -> bool:
    """Whether it numbers a citation or an entry of a list."""
    start, end = mention.place
    if said.folded[:start].endswith(("[", "[^", "【")) and said.folded.startswith(("]", "】"), end):
        return len(said.words) > 1
    is_marker = mention.after.startswith((". ", ") ")) and _LIST_MARKER(mention.before)
    return bool(is_marker and _NUMBERED_LIST(said.folded))


def _has_other_unit(said: WordedText, mention: Mention, due: ReferenceAnswer, query: str) -> bool:
    """Where only one side has a unit, the question may have settled it."""
    unit, after = units.unit_at(said.folded, *mention.place), mention.after.lower()
    has_own = due.unit or due.words[-1] in units.NAMED
    if has_own and not (due.unit and units.is_money(due.unit)) and _RATE_OR_POWER(after):
        return True
    if bool(unit) == bool(due.unit):
        return False
    if not is_number(due.words[-1]):  # Without its sign, $5m is a length.
        return bool(due.unit) and due.words[-1] in units.NAMED
    asked = units.asked_units(fold(query))
    if unit:
        return unit.isdisjoint(asked) and (bool(asked) or units.is_ratio(unit))
    if (found := _NEXT_WORD(after)) and found[1] not in _NO_NOUNS:
        return True
    return due.unit.isdisjoint(asked) and not units.is_money(due.unit)


def _has_other_symbol(mention: Mention, due: ReferenceAnswer) -> bool:
    """Letter case tells mW from MW and GB from Gb."""
    wanted, written = _UNIT_SYMBOL(due.text), _UNIT_SYMBOL(mention.text + mention.after[:6])
    if (
        not (wanted and written)
        or wanted[1].lower() != written[1].lower()
        or wanted[1].lower() in ("am", "pm")
    ):
        return False
    first, *others = map(set, zip(wanted[1], written[1], strict=True))
    return first == {"m", "M"} or {"b", "B"} in others


def _has_other_currency(mention: Mention, due: ReferenceAnswer) -> bool:
    """Many countries share the sign $."""
    if not (due.unit and units.is_money(due.unit)):
        return False
    found = _CURRENCY_BEFORE(mention.before[-6:]) or _CURRENCY_AFTER(mention.after)
    if not found or (code := found[found.lastindex or 0].lower()) in due.said.words:
        return False
    return due.unit.isdisjoint(units.NAMED.get("usd" if code == "us" else code, units.NO_UNIT))
