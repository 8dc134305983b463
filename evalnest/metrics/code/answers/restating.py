"""Rewriting a response into the reference's notation, where that cannot change what it says."""

import re
from functools import cache

from evalnest.metrics.code.answers.notations import DATES, months_in, spelled_out
from evalnest.metrics.code.answers.reference import ReferenceAnswer, is_number

_SPELLED = re.compile(
    r"(?i)\b(?:[a-z]{3,5}ty[ -](?:one|two|three|four|five|six|seven|eight|nine)|[a-z]{3,9})\b"
).sub
_DOTTED_HALF_OF_DAY = re.compile(r"(?i)(?<=\d) ?([ap])\.m\.").sub
_RANGE = re.compile(r"(?<=\d) to (?=\d)").sub


def restated(response: str, due: ReferenceAnswer) -> str:
    if not any(map(is_number, due.words)):
        return response
    if day := _day(due.text):
        return DATES.sub(lambda found: due.text if _day(found[0]) == day else found[0], response)
    response = _SPELLED(
        lambda found: _small_numbers().get(found[0].lower().replace(" ", "-"), found[0]), response
    )
    if re.search(r"\d[-–]\d", due.text):
        response = _RANGE("-", response)
    return _DOTTED_HALF_OF_DAY(r" \1m", response)


@cache
def _small_numbers() -> dict[str, str]:
    """Not "one", which is often no number."""
    return {spelled_out(number): str(number) for number in (0, *range(2, 100))}


def _day(text: str) -> tuple[int, ...] | None:
    """The year, month and day of a date in which no one can take the day for the month."""
    if found := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", text):
        return tuple(map(int, found.groups()))
    months = months_in(text)
    if not (months and DATES.fullmatch(text)) or len(numbers := re.findall(r"\d+", text)) != 2:
        return None
    return int(numbers[1]), months[0], int(numbers[0])
