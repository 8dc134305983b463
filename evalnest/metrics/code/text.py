"""Metrics over the text of the response."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from evalnest.metrics.code.answers import fault_as_part, fault_as_whole, references_of
from evalnest.metrics.code.mentions import may_have_words, mentions
from evalnest.metrics.code.scoring import (
    NO_RESPONSE,
    ScoreFactory,
    count,
    listed,
    overlap,
    positive,
    show,
    texts,
)
from evalnest.metrics.code.tokenization import WordedText, comparable, overlap_units, words
from evalnest.model import Item, Score, UsageError, structured
from evalnest.model.matchers import PATTERN_TIMEOUT, Undecided, compile_pattern, found, pattern_text
from evalnest.model.metric import Check

_RESPONSE = frozenset({"response"})
_WITH_REFERENCES = _RESPONSE | {"expected_output", "references"}


def contains(
    *phrases: str | Iterable[str],
    any_of: bool = False,
    ignore_case: bool = True,
    whole_words: bool = False,
    name: str = "contains",
) -> Check:
    """The response holds every phrase, or with `any_of` at least one. With none, any of the references.

    `whole_words` compares words and ignores punctuation, so that "4" is not found in "14". A reference is
    always compared in that way if it has a number in it, and as JSON if it is JSON.
    """
    if whole_words and not ignore_case:
        raise UsageError("whole_words=True always ignores case; leave out ignore_case=False")
    given = texts(phrases, name)
    mark, settings = ScoreFactory(name), (given, any_of, ignore_case, whole_words)
    wording = (" or " if any_of else ", ").join(map(show, given)) or "the expected output"
    passed, no_response = mark.score(1, f"the response contains {wording}"), mark.not_measured(NO_RESPONSE)
    if not given:
        fault = partial(fault_as_part, ignore_case=ignore_case, whole_words=whole_words)
        return Check(name, _against_references(mark, passed, fault), settings, reads=_WITH_REFERENCES)

    def lacking(missing: Sequence[str]) -> Score:
        return mark.score(0, f"the response lacks {', '.join(map(show, missing))}")

    needles = [comparable(phrase, ignore_case=ignore_case) for phrase in given]
    wanted_words = [words(phrase) for phrase in given] if whole_words else []
    if not all(wanted_words):
        raise UsageError(f"whole_words=True needs phrases with words in them, not {wording}")
    has_none, enough = lacking(given), any if any_of else all
    unclear = mark.not_measured(f"the response has {wording}, but perhaps as part of a longer word")
    only = needles[0] if len(needles) == 1 else None

    def run(item: Item) -> Score:
        if item.response is None:
            return no_response
        if whole_words:
            said = WordedText(item.response)
            present = [bool(mentions(said, due)) for due in wanted_words]
            possible = [
                there or may_have_words(said.words, due)
                for there, due in zip(present, wanted_words, strict=True)
            ]
            if enough(possible) and not enough(present):
                return unclear
        else:
            response = comparable(item.response, ignore_case=ignore_case)
            if only is not None:
                return passed if only in response else has_none
            present = [needle in response for needle in needles]
        missing = [phrase for phrase, there in zip(given, present, strict=True) if not there]
        if len(missing) == len(given):
            return has_none
        return passed if any_of or not missing else lacking(missing)

    return Check(name, run, settings, reads=_RESPONSE)


def _against_references(
    mark: ScoreFactory,
    passed: Score,
    fault: Callable[[Item, str], str | None],
    given: Sequence[str] | None = None,
) -> Callable[[Item], Score]:
    """Any one reference will do."""
    no_response, no_reference = mark.not_measured(NO_RESPONSE), mark.no_expectation("expected_output")

    def run(item: Item) -> Score:
        references = given or references_of(item)
        if not references:
            return no_reference
        if item.response is None:
            return no_response
        faults, doubt = [], None
        for reference in references:
            try:
                if (wrong := fault(item, reference)) is None:
                    return passed
                faults.append(wrong)
            except Undecided as error:
                doubt = f"{error}; a judge can tell, with -m answer_correctness --judge MODEL"
        return mark.score(0, listed(faults)) if doubt is None else mark.not_measured(doubt)

    return run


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

    return Check(name, run, (expression, timeout), reads=_RESPONSE)


def equals(expected: object = None, *, ignore_case: bool = False, name: str = "equals") -> Check:
    """The response is `expected`, or any of the item's references, apart from space at either end.

    JSON is compared as JSON, and a number as a number.
    """
    given = None if expected is None else [structured.json_text("expected", expected).strip()]
    mark = ScoreFactory(name)
    passed = mark.score(1, "the response is the expected text")
    run = _against_references(mark, passed, partial(fault_as_whole, ignore_case=ignore_case), given)
    return Check(name, run, (given, ignore_case), reads=_RESPONSE if given else _WITH_REFERENCES)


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

    return Check(name, run, min_length, reads=_RESPONSE)


def token_f1(*, threshold: float = 0.5, name: str = "token_f1") -> Check:
    """The F1 of the response's words against the closest reference's. Precision and recall are children."""
    mark = ScoreFactory(name, threshold)
    no_response, no_reference = mark.not_measured(NO_RESPONSE), mark.no_expectation("expected_output")
    wordless = mark.not_measured("the expected output has no words in it")

    def run(item: Item) -> Score:
        if not (references := references_of(item)):
            return no_reference
        if item.response is None:
            return no_response
        said = Counter(overlap_units(item.response))
        options = [due for reference in references if (due := Counter(overlap_units(reference)))]
        if not options:
            return wordless
        made = said.total()
        counts = [((due & said).total(), due.total()) for due in options]
        f1, shared, expected = max((2 * same / (made + total), same, total) for same, total in counts)
        reason = f"{count(shared, 'word')} shared, of {made} said and {expected} expected"
        return mark.score(f1, reason, children=overlap(shared, made, expected))

    return Check(name, run, threshold, reads=_WITH_REFERENCES)
