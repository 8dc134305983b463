"""Where a text has the words of a phrase, in scripts with and without spaces."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

from evalnest.metrics.code.tokenization import WordedText, is_unspaced
from evalnest.model.matchers import compile_pattern

Place = tuple[int, int]
"""The start and the end of a mention, in a `WordedText`'s folded text."""

_WINDOW = 24
"""How many letters on each side are given to the dictionary."""
# These join a name without changing it: its rank or kind, and Korean particles.
_PREFIX = re.compile("(?:ประเทศ|จังหวัด|เมือง|ภาษา|สี)$").search
_SUFFIX = re.compile(
    "[市省县縣区區県州都府色]|มหานคร|ฯ"
    "|입니|예요|부터|까지|보다|처럼|한테|으로|[이였인은는가을를에의로와과도만요다라랑께야죠]"
).match
_INSEPARABLE = r"[零〇一二两三四五六七八九十百千万萬亿億]{2}|[\p{Katakana}ー]{2}"
"""The dictionary cuts up numbers and foreign names."""


def mentions(said: WordedText, due: list[str]) -> list[Place]:
    if not (letters := "".join(due)).isascii():
        return [*_by_letters(said, letters)] if has_numbers(said.words, due) else []
    first, size = due[0], len(due)
    return [
        (said.spans[at][0], said.spans[at + size - 1][1])
        for at, word in enumerate(said.words if first in said.words else ())
        if word == first and said.words[at : at + size] == due
    ]


def may_have_words(said: list[str], due: list[str]) -> bool:
    """Whether the letters occur in text without spaces, where they may be a word or part of one."""
    letters = "".join(due)
    return is_unspaced(letters) and has_numbers(said, due) and letters in "".join(said)


def has_numbers(said: list[str], due: list[str]) -> bool:
    return all(word in said for word in due if word[-1].isdecimal())


def _by_letters(said: WordedText, letters: str) -> Iterator[Place]:
    """Outside ASCII, the same letters may be cut in other places."""
    text, joined, ends = said.folded, "".join(said.words), list(accumulate(map(len, said.words)))
    first = -1
    while (first := joined.find(letters, first + 1)) >= 0:
        last = first + len(letters)
        head, tail = bisect(ends, first), bisect(ends, last - 1)
        skipped, left = first - ends[head] + len(said.words[head]), ends[tail] - last
        start, end = said.spans[head][0] + skipped, said.spans[tail][1] - left
        begins = not skipped or _PREFIX(text[max(0, start - _WINDOW) : start]) or _is_break(text, start)
        if begins and (not left or _SUFFIX(text, end) or _is_break(text, end)):
            yield start, end


def _is_break(text: str, at: int) -> bool:
    """Whether ICU's dictionaries have one word end here and another begin."""
    pair = text[at - 1 : at + 1]
    if not is_unspaced(pair) or compile_pattern(_INSEPARABLE).match(pair):
        return False
    from icu4py.breakers import WordBreaker

    start = max(0, at - _WINDOW)
    # ICU takes no lone surrogate, and counts other characters past the first plane twice.
    window = re.sub("[\ud800-\udfff\U00010000-\U0010ffff]", " ", text[start : at + _WINDOW])
    return any(start + end == at for _, end in WordBreaker(window, "und").segments())
