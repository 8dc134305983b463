"""English text as sentences and content words."""

import re
import unicodedata
from collections.abc import Iterator

MAX_WORDS = 80
"""A longer sentence is split, so that a claim and its evidence fit the model together."""

FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after all also am an and any are as at be been before being between both but by can could d
        did do does during each for from had has have he her here him his how if in into is it its ll m may
        more most of on or other our over re s she should so some such t than that the their them then there
        these they this those through to under up us ve very was we well were what when where which while who
        whom whose will with would yeah yes you your""",
    )
)
_ABBREVIATIONS = (
    "Mr Mrs Ms Dr Prof St Mt Jr Sr No Inc Ltd Co Gen Lt Col Rev vs approx Jan Feb Aug Sept Oct Nov Dec"
)
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"'”’)\]]))(?<!\b[A-Z]\.)(?<!\.[a-z]\.)"
    + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS.split())
    + r" |(?<=[。！？])"
)
_WRAP = re.compile(r"(?<=[a-z,])\n(?=[a-z])")
_WORD = re.compile(r"[^\W_]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|ly|s|e)$")


def lines(text: str) -> list[str]:
    """The lines that are not blank. A sentence that was wrapped over several is put on one."""
    return [line for line in _WRAP.sub(" ", "\n".join(text.splitlines())).splitlines() if line.strip()]


def sentences(line: str) -> Iterator[str]:
    """The sentences of one line. No word is left out."""
    for sentence in _SENTENCE_END.split(" ".join(line.split())):
        words = sentence.split()
        parts = -(-len(words) // MAX_WORDS)
        for part in range(parts):
            yield " ".join(words[part * len(words) // parts : (part + 1) * len(words) // parts])


def tokens(text: str) -> list[str]:
    """Words and numbers, without case, accents or thousands separators."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return _WORD.findall(_THOUSANDS.sub("", text).casefold())


def content_words(text: str) -> frozenset[str]:
    """The stems of the words that carry meaning."""
    return frozenset(
        _ENDING.sub("", word)[:6] if word.isalpha() else word
        for word in tokens(text)
        if word not in FUNCTION_WORDS
    )
