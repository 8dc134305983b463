"""Text as comparable words, in scripts with and without spaces."""

import unicodedata
from itertools import pairwise

from evalnest.model.matchers import compile_pattern

_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hiragana}\p{Katakana}ー"
_NUMBER = r"(?:(?<!\w)-)?\d++(?:[.,]\d++)*+"
_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[\p{{Han}}{_UNSPACED}]]+"
_WORD = rf"(?V1)([[{_UNSPACED}]--[\p{{P}}\d]]+)|(\p{{Han}}|{_NUMBER}|{_SPACED_WORD})"
_ASCII_WORD = rf"{_NUMBER}|[a-z\d]+"


def comparable(text: str, *, ignore_case: bool) -> str:
    """One spelling for text that looks the same, such as é as one code point or two."""
    if text.isascii():
        return text.lower() if ignore_case else text
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def words(text: str) -> list[str]:
    """Lower-case words and numbers. A Chinese character is a word.

    Thai, Lao, Khmer, Burmese and kana give overlapping pairs of letters: they mark no word boundaries, and
    their single letters are so few that unrelated sentences share most of them.
    """
    if text.isascii():
        return compile_pattern(_ASCII_WORD).findall(text.lower())
    found = []
    for run, word in compile_pattern(_WORD).findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            found.append(word)
        else:
            letters = compile_pattern(r"\X").findall(run)
            found += [first + second for first, second in pairwise(letters)] or letters
    return found
