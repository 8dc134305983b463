"""Other ways to write a number, a date or a time. They are too loose for a pass, but prevent a fail."""

import re
import unicodedata
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from evalnest.metrics.code.tokenization import WordedText, is_unspaced

_SCALES = {
    name: size
    for size, names in {
        12: "dozen",
        100: "hundred",
        10**3: "k K thousand",
        10**4: "万",
        10**5: "lakh",
        10**6: "M mn million",
        10**7: "crore",
        10**8: "亿",
        10**9: "B bn billion",
        10**12: "trillion",
    }.items()
    for name in names.split()
}
_SCALED = re.compile(rf"(?<![\d.,])(\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_SCALES)})(?![A-Za-z])").sub
_REWRITES = [
    (re.compile(pattern).sub, replacement)
    for pattern, replacement in [
        ("[\u0300-\u036f]", ""),  # Accents
        (r"(?<=\b[A-Za-z])\.(?=[A-Za-z]\b)", ""),  # U.S.
        (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
        (r"(?<=\d)(?:\{,\}|\\,)(?=\d)", ","),
        (r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^\{?(-?\d+)\}?", r"e\1"),
        (r"\\(?:text|mathrm)\{|[{}_]", ""),  # What is left of LaTeX
        (r"(?<=\d)(?:[+ ]1/2| and a half)", ".5"),
        (r"([$€£][\d.]{1,12}) ?m\b", r"\1M"),
        (r"(?i)\b(?:minus|negative) (?=\d)", "-"),
        (r"(?<=\d) (?:to|and) (?=\d)", " ; "),
        (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
        (r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?!\d|e|\.\d| ?[a-z]illion)", r"\1\2"),  # 1.200 to a German
    ]
]
_LANGUAGES = ("de", "fr", "es", "pt", "it", "nl", "ru", "pl", "zh", "ja", "ko", "th", "ar", "hi")
_IDIOMS = {"0": ("none", "nil"), "1": ("once",), "2": ("twice",), "12": ("a dozen",)}
_MOST_NUMBERS = 20
_WHOLE_NUMBERS = re.compile(r"(?<![\d.,])(?:[1-9]\d{0,11}|0)(?![.,]?\d)").findall

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY, _MONTH = r"\d\d?(?:st|nd|rd|th)?", rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
DATES = re.compile(
    rf"(?<![\d/])(?:\d{{4}}[-/.年]\d\d?[-/.月]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|(?:\b{_MONTH} {_DAY}|{_DAY}\.? (?:of )?{_MONTH})(?:,? \d{{4}})?)(?!\d)",
    re.IGNORECASE,
)
_TIMES = re.compile(r"(?<![\d:.])(\d\d?)(?:[:h](\d\d)|(?= ?[ap]\.?m\b))(?: ?([ap])\.?m\b)?").findall


def in_one_notation(response: str, reference: str) -> tuple[WordedText, WordedText]:
    """Both without accents, and with the numbers that they may share in plain digits."""
    said, due = _plain(response), _plain(reference)
    return WordedText(_scaled(_in_digits(said, due))), WordedText(_scaled(_in_digits(due, said)))


def with_small_numbers(said: WordedText) -> WordedText:
    """With 1 year for a year, and 2 weeks for two weeks."""
    return WordedText(_in_digits(re.sub(r"\ban? ", "1 ", said.folded), "1 2 3 4 5 6 7 8 9 10 11 12"))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFD", text)
    for rewrite, replacement in _REWRITES:
        text = rewrite(replacement, text)
    return _scaled(unicodedata.normalize("NFC", text))


def _scaled(text: str) -> str:
    return _SCALED(lambda found: f"{Decimal(found[1]) * _SCALES[found[2]]:f} ", text)


def _in_digits(text: str, other: str) -> str:
    """Where the text spells out a number of the other, it gets the digits."""
    numbers = [*dict.fromkeys(_WHOLE_NUMBERS(other))][:_MOST_NUMBERS]
    # Italian's "due" and Spanish's "once" would hide a wrong answer in digits.
    any_language = not re.search(r"\d", text)
    for number in sorted(numbers, key=int, reverse=True):
        text = _spelling(number, any_language).sub(f" {number} ", text)
    return re.sub(r"(?i)\b(?:a |one[ -])?half\b", "1/2", text) if re.search(r"0\.5|1/2", other) else text


@lru_cache(maxsize=1024)
def _spelling(number: str, any_language: bool) -> re.Pattern[str]:
    values = {"n": int(number)}
    styles = [("spellout", "en"), ("spellout,%spellout-ordinal", "en")]
    styles += [("spellout", language) for language in _LANGUAGES if any_language]
    forms = [_format(*style).format(values) for style in styles] + [*_IDIOMS.get(number, ())]
    patterns = []
    for form in sorted(forms, key=len, reverse=True):
        parts = re.split("[ \u00ad\u200b-]", _plain(form))
        pattern = "(?: and |[ -])?".join(map(re.escape, parts)).replace("one(", "(?:one|a)(", 1)
        patterns.append(pattern if is_unspaced(form) else rf"\b{pattern}\b")
    if any_language and 1 < int(number) < 40:
        patterns.append(rf"\b(?-i:{_format('number', 'en@numbers=roman').format(values)})\b")
    return re.compile(f"(?:{'|'.join(patterns)})-?", re.IGNORECASE)


def spelled_out(number: int) -> str:
    return str(_format("spellout", "en").format({"n": number}))


@cache
def _format(style: str, locale: str) -> Any:
    from icu4py.messageformat import MessageFormat

    return MessageFormat(f"{{n, {style}}}", locale)


def have_same_date_or_time(response: str, reference: str) -> bool:
    """Whether two folded texts may name one day in different ways, with or without its year, or one time."""
    if due := _dates(reference):
        return any(
            form != own and parts[:2] == wanted[:2] and len({*parts[2:], *wanted[2:]}) < 2
            for form, parts in _dates(response)
            for own, wanted in due
        )
    return bool(times := _times(reference)) and not times.isdisjoint(_times(response))


def months_in(date: str) -> list[int]:
    return [number for number, name in enumerate(_MONTHS, 1) if name in date.lower()]


def _dates(text: str) -> list[tuple[str, list[int]]]:
    """The form of each date, and its day, month and year in order of size."""
    found = []
    for date in DATES.findall(text):
        form = re.sub("[a-z]+", "a", re.sub(r"\d{1,2}", "0", date))
        found.append((form, sorted([*months_in(date), *map(int, re.findall(r"\d+", date))])))
    return found


def _times(text: str) -> set[tuple[int, int]]:
    """Each time's hour out of 24, and its minute."""
    text = re.sub(r"\b(?:noon|midday)", "12 pm", text.replace("midnight", "12 am"))
    return {
        (int(hour) % 12 + 12 * (half == "p") if half else int(hour), int(minute or 0))
        for hour, minute, half in _TIMES(text)
    }
