"""Text as comparable words and numbers, in scripts with and without spaces."""

import math
import re
import unicodedata
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from evalnest.metrics.code.numbers import NUMBER, spellings
from evalnest.model.matchers import compile_pattern

_UNSPACED = r"\p{Han}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hiragana}\p{Katakana}ー"
_ONE_SCRIPT = r"\p{Han}+|\p{Hiragana}[\p{Hiragana}ー]*|[\p{Katakana}ー]+|[^\p{Han}\p{Hiragana}\p{Katakana}]+"
_SUFFIX = r"(?:(?:\+\+?|#)(?!\w))?"  # C, C++ and C# differ.
_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]++{_SUFFIX}"
_WORD = rf"(?V1)((?!\d){_SPACED_WORD})|({NUMBER})|([[{_UNSPACED}]--\p{{P}}]++)"
_ASCII_NUMBER = NUMBER.replace(r"\p{Sc}", r"\$")
_ASCII_WORD = re.compile(rf"([a-z][a-z\d]*+{_SUFFIX})|({_ASCII_NUMBER})()")
"""`re` is quicker than `regex`."""
_INVISIBLE = r"[\p{Cf}\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u0652\ufe0f]"
"""With the vowel points of Hebrew and Arabic, which writers add or leave out at will."""
_RAISED = re.compile(r"\d(?=([²³¹⁰-⁹])|[¼-¾⅐-⅞])")
_DASH_AS_MINUS = re.compile(r"–(?=\d)(?:(?<![\w ]–)|(?<=\D –))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_ALIKE = str.maketrans(dict(zip("−⁄٫٬ıİёЁ’", "-/.,iIеЕ'", strict=True)) | {"ß": "ss"})


def comparable(text: str, *, ignore_case: bool) -> str:
    """One spelling for text that looks the same, such as é as one code point or two."""
    if text.isascii():
        return text.lower() if ignore_case else text
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i") if ignore_case else text)


def fold(text: str) -> str:
    """Lower-case text without what a reader overlooks, and with the digits of every script as 0 to 9."""
    return text.lower() if text.isascii() else comparable(_tidy(text), ignore_case=True)


def _tidy(text: str) -> str:
    text = _RAISED.sub(lambda found: found[0] + ("^" if found[1] else "+"), text)  # 5² is not 52.
    text = unicodedata.normalize("NFKC", text).translate(_ALIKE)
    text = compile_pattern(_INVISIBLE).sub("", _DASH_AS_MINUS.sub("-", text))
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def words(text: str) -> list[str]:
    """Folded words and numbers. Text without spaces is cut only where its script changes."""
    return _tokens(fold(text), _by_script)


class WordedText:
    """A text's `words`, and where each of them is."""

    def __init__(self, text: str) -> None:
        cased = text if text.isascii() else _tidy(text)
        self.folded = comparable(cased, ignore_case=True)
        self.cased = cased if len(cased) == len(self.folded) else self.folded
        """The folded text with its capitals."""
        self.words: list[str] = []
        self.spans: list[tuple[int, int]] = []
        for found in _pattern(self.folded).finditer(self.folded):
            if word := found[1]:
                self.words.append(word)
                self.spans.append(found.span())
            elif number := found[2]:
                self.words += (members := spellings(number))
                self.spans += [found.span()] * len(members)
            else:
                self.words += (parts := _by_script(found[3]))
                self.spans += pairwise(accumulate(map(len, parts), initial=found.start()))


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
    return _tokens(fold(text), _by_letters)


def _pattern(folded: str) -> Any:
    return _ASCII_WORD if folded.isascii() else compile_pattern(_WORD)


def _by_script(run: str) -> list[str]:
    return compile_pattern(_ONE_SCRIPT).findall(run)


def _tokens(folded: str, cut: Callable[[str], list[str]]) -> list[str]:
    found = []
    for word, number, run in _pattern(folded).findall(folded):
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
