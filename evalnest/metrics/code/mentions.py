"""Where a response has the words of a reference, and whether it gives them as its answer."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

from evalnest.metrics.code.tokenization import fold, is_unspaced, words
from evalnest.model.matchers import compile_pattern

_CONTEXT = 24
"""How many characters on each side of a mention are read."""

# Without spaces, a word is known to begin or end beside one of its language's commonest small words.
_BEFORE_WORD = re.compile(
    "(?:[是在于於为為叫的了到去从從与與和及即有选選]|[はがをにのでともへ]"
    "|คือ|เป็น|ที่|ใน|ของ|ว่า|และ|ไป|จาก|ชื่อ|ใช่|ตอบ|ແມ່ນ|ຄື|គឺ|ជា|သည်|မှာ)$"
).search
_AFTER_WORD = re.compile(
    "[市省县縣区區県]|[是在的了和与與及为為吧呢啊]|位[于於]|[はがをにのでともへだ]"
    "|คือ|เป็น|ที่|ซึ่ง|และ|ครับ|ค่ะ|คะ|นะ|ແມ່ນ|គឺ|ជា|ဖြစ်|ပါ|သည်"
    "|입니|예요|부터|까지|보다|처럼|한테|으로|[이였인은는가을를에의로와과도만요다라랑께야죠]"
).match
"""With what joins a name without changing it: a place's rank, and Korean particles."""
_LONG = (
    r"(?![零〇一二两三四五六七八九十百千万萬亿億]{2})\p{Han}{4,}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{10,}"
)
"""So many letters are seldom part of another word, unless they spell a number."""

_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not|\w*n t|never|non|neither|nor|or|(?:other|rather) than|instead of|nicht|keine?|pas|niet"
    r"|no es|n[aã]o(?: é)?|non è|не|ليست?)(?: (?:a|an|the|in|be))? |(?:不是|不在|并非|並非|ไม่ใช่) ?)$"
).search
_DENIED_AFTER = re.compile(
    r" (?:(?:is|are|was|were)(?: not|n t| wrong| incorrect)|or|değil|नहीं)(?!\w)"
    r"| ?(?:では[なあ]|じゃ[なあ]|不是|[이가] 아[니닙])"
).match
_CHANGED_BEFORE = re.compile(r"(?:\b(?:minus|negative|(?:more|less|fewer|greater) than)|[负負]) $").search
_CHANGED_AFTER = re.compile(
    r" (?:(?:hundred|thousand|[mb]illion|trillion|dozen|k|bn)\b|[百千万萬亿億])"
).match
_RESULT = re.compile(r"\b(?:is|are|equals|makes|gives|get|answer|total) (-?\d\S*)").findall
_CHOICES = ({"yes", "no"}, {"true", "false"}, set("abcde"), {"i"})
_EVERYDAY_WORDS = {"no", "a", "i"}


def has_words(said: list[str], due: list[str]) -> bool:
    return next(_mentions(said, due), None) is not None


def may_have_words(said: list[str], due: list[str]) -> bool:
    """Whether the letters occur in text without spaces, where they may be a word or part of one."""
    letters = "".join(due)
    return is_unspaced(letters) and has_numbers(said, due) and letters in "".join(said)


def has_numbers(said: list[str], due: list[str]) -> bool:
    return all(word in said for word in due if word[-1].isdecimal())


def doubt(response: str, reference: str, said: list[str], due: list[str]) -> str | None:
    """Why a response that has the reference's words may still give another answer."""
    if all(_is_qualified(before, after, due) for before, after in _mentions(said, due)):
        return "only beside words that may deny or change it"
    if len(due) == 1 and due[0][-1].isdecimal() and _ends_on_another_result(response, due[0]):
        return "but goes on to another result"
    if len(due) == 1 and _is_unclear_choice(fold(response), due[0]):
        return "but not clearly as its choice"
    if _signs_differ(response, reference):
        return "with another sign or unit"
    return None


def _mentions(said: list[str], due: list[str]) -> Iterator[tuple[str, str]]:
    """The text before and after each place where the words occur together."""
    text, phrase = f" {' '.join(said)} ", " ".join(due)
    if phrase.isascii():
        spans = [(start + 1, start + 1 + len(phrase)) for start in _starts(text, f" {phrase} ")]
    else:
        spans = list(_unspaced_spans(text, said, "".join(due))) if has_numbers(said, due) else []
    for start, end in spans:
        yield text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]


def _unspaced_spans(text: str, said: list[str], letters: str) -> Iterator[tuple[int, int]]:
    """Outside ASCII, the same letters may be cut in other places."""
    joined, ends = "".join(said), list(accumulate(map(len, said)))
    is_long = compile_pattern(_LONG).fullmatch(letters)
    for first in _starts(joined, letters):
        last = first + len(letters) - 1
        start, end = first + 1 + bisect(ends, first), last + 2 + bisect(ends, last)
        begins = text[start - 1] == " " or _BEFORE_WORD(text[max(0, start - _CONTEXT) : start])
        if is_long or (begins and (text[end] == " " or _AFTER_WORD(text, end))):
            yield start, end


def _starts(text: str, part: str) -> Iterator[int]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start


def _is_qualified(before: str, after: str, due: list[str]) -> bool:
    return bool(
        _DENIED_BEFORE(before)
        or _DENIED_AFTER(after)
        or (due[0][0].isdecimal() and _CHANGED_BEFORE(before))
        or (due[-1][-1].isdecimal() and _CHANGED_AFTER(after))
    )


def _ends_on_another_result(response: str, number: str) -> bool:
    """As where the number is only a step of a sum."""
    said = f" {' '.join(words(response.replace('=', ' is ')))} "
    return bool(_RESULT(said.rpartition(f" {number} ")[2]))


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
    if not set(re.findall("[<>≤≥≠]", reference)) <= set(re.findall("[<>≤≥≠]", response)):
        return True
    if not (unit := re.search(r"\d ?([A-Za-z]{1,3})\.?$", reference)):
        return False
    name = unit[1]
    written = re.findall(rf"\d ?({name})\b(/\w)?", response, re.IGNORECASE)
    return bool(written) and all(per or {each[0], name[0]} == {"m", "M"} for each, per in written)
