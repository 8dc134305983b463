"""Metrics over the text of the response."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from evalnest.metrics.code.scoring import ScoreFactory, count, overlap, positive, show, texts
from evalnest.metrics.code.tokenization import comparable, words
from evalnest.model import Item, Score, UsageError
from evalnest.model.matchers import PATTERN_TIMEOUT, Undecided, compile_pattern, found, pattern_text
from evalnest.model.metric import Check

NO_RESPONSE = "the response was not recorded"
NO_REFERENCE = "the item has no expected_output"


def reference_of(item: Item) -> str:
    """The expected output, which a dataset may hold as a number. Empty where there is none."""
    return "" if item.expected_output is None else str(item.expected_output).strip()


def contains(
    *phrases: str | Iterable[str],
    any_of: bool = False,
    ignore_case: bool = True,
    whole_words: bool = False,
    name: str = "contains",
) -> Check:
    """The response holds every phrase, or with `any_of` at least one. With none, the expected output.

    `whole_words` compares words and ignores punctuation, so that "4" is not found in "14".
    """
    if whole_words and not ignore_case:
        raise UsageError("whole_words=True always ignores case; leave out ignore_case=False")
    given = texts(phrases, name)
    mark = ScoreFactory(name)
    wording = (" or " if any_of else ", ").join(map(show, given)) or "the expected output"
    passed = mark.score(1, f"the response contains {wording}")
    no_response, no_reference = mark.not_measured(NO_RESPONSE), mark.not_measured(NO_REFERENCE)

    def prepare(text: str) -> str:
        return f" {' '.join(words(text))} " if whole_words else comparable(text, ignore_case=ignore_case)

    def lacking(missing: Sequence[str]) -> Score:
        return mark.score(0, f"the response lacks {', '.join(map(show, missing))}")

    needles = [prepare(phrase) for phrase in given]
    if any(needle.isspace() for needle in needles):
        raise UsageError(f"whole_words=True needs phrases with words in them, not {wording}")
    has_none = lacking(given)
    only = needles[0] if len(needles) == 1 else None

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        response = prepare(item.response)
        if only is not None:
            return passed if only in response else has_none
        if not given:
            needle = prepare(reference := reference_of(item))
            if not needle.strip():
                return no_reference
            return passed if needle in response else lacking([reference])
        missing = [phrase for phrase, needle in zip(given, needles, strict=True) if needle not in response]
        if len(missing) == len(given):
            return has_none
        return passed if any_of or not missing else lacking(missing)

    return Check(name, run, (given, any_of, ignore_case, whole_words))


def regex(pattern: str | re.Pattern[str], *, timeout: float = PATTERN_TIMEOUT, name: str = "regex") -> Check:
    """The regular expression is found in the response. A search that outlasts `timeout` is skipped."""
    expression = pattern_text(pattern)
    compile_pattern(texts(expression, name)[0])
    positive(timeout, "timeout")
    mark = ScoreFactory(name)
    passed = mark.score(1, f"the response matches /{expression}/")
    failed = mark.score(0, f"the response does not match /{expression}/")
    no_response = mark.not_measured(NO_RESPONSE)

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        try:
            return passed if found(expression, item.response, timeout) else failed
        except Undecided as error:
            return mark.unusable(str(error))

    return Check(name, run, (expression, timeout))


def equals(expected: str | None = None, *, ignore_case: bool = False, name: str = "equals") -> Check:
    """The response is `expected`, or the item's expected output, apart from space at either end."""
    given = None if expected is None else str(expected).strip()
    mark = ScoreFactory(name)
    passed = mark.score(1, "the response is the expected text")
    no_response, no_reference = mark.not_measured(NO_RESPONSE), mark.not_measured(NO_REFERENCE)

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        response, reference = item.response.strip(), reference_of(item) if given is None else given
        if given is None and not reference:
            return no_reference
        if comparable(response, ignore_case=ignore_case) == comparable(reference, ignore_case=ignore_case):
            return passed
        return mark.score(0, f"expected {show(reference)}, got {show(response)}")

    return Check(name, run, (given, ignore_case))


def non_empty(min_length: int = 1, *, name: str = "non_empty") -> Check:
    """The response has at least `min_length` characters, not counting space at either end."""
    positive(min_length, "min_length")
    mark = ScoreFactory(name)
    passed = mark.score(1, "the response is " + ("not empty" if min_length == 1 else "long enough"))
    empty, no_response = mark.score(0, "the response is empty"), mark.not_measured(NO_RESPONSE)
    short = mark.score(0, f"the response is shorter than {count(min_length, 'character')}")

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        length = len(item.response.strip())
        return passed if length >= min_length else short if length else empty

    return Check(name, run, min_length)


def token_f1(*, threshold: float = 0.5, name: str = "token_f1") -> Check:
    """The F1 of the response's words against the expected output's. Precision and recall are children."""
    mark = ScoreFactory(name, threshold)
    no_response = mark.not_measured(NO_RESPONSE)
    no_reference = mark.not_measured(f"{NO_REFERENCE} with words in it")

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        due = words(reference_of(item))
        if not due:
            return no_reference
        said = words(item.response)
        shared = (Counter(due) & Counter(said)).total()
        reason = f"{count(shared, 'word')} shared, of {len(said)} said and {len(due)} expected"
        f1 = 2 * shared / (len(said) + len(due))
        return mark.score(f1, reason, children=overlap(shared, len(said), len(due)))

    return Check(name, run, threshold)
