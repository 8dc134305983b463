"""Text as comparable words and numbers, in scripts with and without spaces."""

import math
import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise

from evalnest.metrics.code.numbers import NUMBER, spellings
from evalnest.model.matchers import compile_pattern

_UNSPACED = r"\p{Han}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hiragana}\p{Katakana}ー"
_ONE_SCRIPT = r"\p{Han}+|\p{Hiragana}[\p{Hiragana}ー]*|[\p{Katakana}ー]+|[^\p{Han}\p{Hiragana}\p{Katakana}]+"
_SUFFIX = r"(?:(?:\+\+?|#)(?!\w))?"  # C, C++ and C# differ.
_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]++{_SUFFIX}"
_WORD = rf"(?V1)({NUMBER})|({_SPACED_WORD})|([[{_UNSPACED}]--\p{{P}}]++)"
_ASCII_WORD = rf"({NUMBER})|([a-z\d]++{_SUFFIX})()"
_INVISIBLE = r"[\p{Cf}\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u0652\ufe0f]"
"""With the vowel points of Hebrew and Arabic, which writers add or leave out at will."""
_ALIKE = str.maketrans("−⁄٫٬ıё’", "-/.,iе'")


def comparable(text: str, *, ignore_case: bool) -> str:
    """One spelling for text that looks the same, such as é as one code point or two."""
    if text.isascii():
        return text.lower() if ignore_case else text
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i") if ignore_case else text)


def fold(text: str) -> str:
    """Lower-case text without what a reader overlooks, and with the digits of every script as 0 to 9."""
    if text.isascii():
        return text.lower()
    text = re.sub("(?<=\\d)(?=[¼-¾⅐-⅞])", "+", re.sub("(?<=\\d)(?=[²³¹⁰-⁹])", "^", text))  # 5² is not 52.
    text = comparable(unicodedata.normalize("NFKC", text), ignore_case=True).translate(_ALIKE)
    text = compile_pattern(_INVISIBLE).sub("", re.sub(r"(?<![\w ])–(?=\d)|(?<=\D )–(?=\d)", "-", text))
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def words(text: str) -> list[str]:
    """Folded words and numbers. Text without spaces is cut only where its script changes."""
    return _tokens(text, compile_pattern(_ONE_SCRIPT).findall)


def is_unspaced(text: str) -> bool:
    return not text.isascii() and compile_pattern(f"[{_UNSPACED}]").search(text) is not None


def word_count(text: str) -> int:
    """Without spaces, a word is taken to be two Chinese characters or four other letters."""
    return sum(
        math.ceil(len(word) / (2 if compile_pattern(r"\p{Han}").match(word) else 4))
        if is_unspaced(word)
        else 1
        for word in words(text)
    )


def overlap_units(text: str) -> list[str]:
    """Words for counting overlap, where an unspaced script must be cut alike in any context.

    Each Chinese character is a unit. Thai, Lao, Khmer, Burmese and kana give overlapping pairs of letters,
    since their single letters are so few that unrelated sentences share most of them.
    """
    return _tokens(text, _by_letters)


def _tokens(text: str, cut: Callable[[str], list[str]]) -> list[str]:
    text, found = fold(text), []
    for number, word, run in compile_pattern(_ASCII_WORD if text.isascii() else _WORD).findall(text):
        if word:
            found.append(word)
        else:
            found += spellings(number) if number else cut(run)
    return found


def _by_letters(run: str) -> list[str]:
    found = []
    for part in compile_pattern(r"\p{Han}|\P{Han}+").findall(run):
        letters = compile_pattern(r"\X").findall(part)
        found += [first + second for first, second in pairwise(letters)] or letters
    return found
