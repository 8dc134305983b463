"""How well an item's grounds support each claim: what code can tell, then what the model adds."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from evalnest.providers.local.claims import Sentence
from evalnest.providers.local.grounds import INSTRUCTIONS, Grounds, Passage, Premise, terms
from evalnest.providers.local.language import is_foreign
from evalnest.providers.local.model import Inference, Pair
from evalnest.providers.local.values import (
    Value,
    ValueKind,
    could_be_computed,
    currencies,
    known_keys,
    numbers,
    values,
)
from evalnest.providers.local.words import content_words

RECIPE = 3
"""Raise it with any change that moves scores, so that runs before and after are not compared."""

# A logistic regression on people's labels, rounded. docs/groundedness.md has the method.
_ENTAILMENT, _OVERLAP, _UNKNOWN_NAMES, _CONTRADICTED, _INTERCEPT = 0.27, 4.0, -0.45, -1.5, -2.5
_CERTAIN = 0.9
_NAME = re.compile(r"(?<= )[\"“(]?([A-Z0-9][\w,.]*)")
_YES_OR_NO = re.compile(r"(?:yes|no|yeah|nope)\W*", re.IGNORECASE)


class Support(NamedTuple):
    """What was found for one sentence."""

    sentence: str
    value: float | None
    """From 0 to 1. None where the sentence cannot be judged."""
    note: str = ""
    premise: Premise | None = None
    may_pass: bool = True
    may_fail: bool = True


class ClaimCheck:
    """One response against its grounds. Give `results` the model's answers for `pairs`."""

    def __init__(self, sentences: list[Sentence], grounds: Grounds) -> None:
        self._sentences, self._grounds = sentences, grounds
        self._by_code: list[Support] = []
        self._for_model: list[tuple[Sentence, Premise]] = []
        for sentence in dict.fromkeys(sentences):
            if found := self._check_by_code(sentence):
                self._by_code.append(found)
            elif sentence.is_claim and not _YES_OR_NO.fullmatch(sentence.text):
                premise = grounds.premise(sentence.text, sentence.subject)
                doubts = self._unknown(sentence) or _values_not_in(premise, sentence.subject)
                if premise.best.states(sentence.text) and not doubts:
                    self._by_code.append(Support(sentence.text, 1.0, premise=premise))
                elif why := _cannot_judge(sentence, premise):
                    self._by_code.append(Support(sentence.text, None, why))
                else:
                    self._for_model.append((sentence, premise))
        if any(found.value == 0 and found.may_fail for found in self._by_code):
            self._for_model = []  # nothing can be weaker
        if not self._by_code and not self._for_model:
            why = "a bare yes or no says nothing to look up"
            self._by_code = [Support(each.text, None, why) for each in sentences if each.is_claim]

    @property
    def pairs(self) -> list[Pair]:
        return [(premise.text, sentence.hypothesis) for sentence, premise in self._for_model]

    def results(self, inferences: Mapping[Pair, Inference]) -> Iterator[Support]:
        yield from self._by_code
        for (sentence, premise), pair in zip(self._for_model, self.pairs, strict=True):
            if pair in inferences:
                yield self._weigh(sentence, premise, inferences[pair])
            else:
                yield Support(sentence.text, None, "it and its evidence are too long for the model")

    def _check_by_code(self, sentence: Sentence) -> Support | None:
        """Ids must be exact. So must amounts beside records, unless arithmetic could have given them."""
        if sentence.is_code:
            return Support(sentence.text, None, "it is a block of code")
        grounds, unknown = self._grounds, self._unknown(sentence)
        if not sentence.is_claim:
            news = [value.text for value in unknown if value.key not in grounds.users_keys]
            return Support(sentence.text, None, f"the evidence does not state {news[0]}") if news else None
        for value in filter(self._is_invented, unknown if grounds.has_records else ()):
            note = f"the {value.kind} {value.text} is nowhere in the evidence"
            premise = grounds.premise(sentence.text, sentence.subject)
            return Support(sentence.text, 0.0, note, premise, may_fail=not grounds.is_partial)
        return None

    def _unknown(self, sentence: Sentence) -> list[Value]:
        return [value for value in values(sentence.text) if not self._is_stated(value)]

    def _is_stated(self, value: Value) -> bool:
        grounds = self._grounds
        if (
            value.kind is ValueKind.AMOUNT
            and grounds.currencies
            and currencies(value.text) - grounds.currencies
        ):
            return False
        is_a_word = value.kind is ValueKind.CAPITALS and content_words(value.text) <= grounds.index.keys()
        return value.key in grounds.keys or is_a_word

    def _is_invented(self, value: Value) -> bool:
        if value.key in self._grounds.users_keys or value.key in self._grounds.keys:
            return False
        if value.kind is ValueKind.AMOUNT:
            return not could_be_computed(value, self._operands - numbers([value.key]))
        return value.kind is ValueKind.ID

    @cached_property
    def _operands(self) -> set[Decimal]:
        stated = {v.key for each in self._sentences for v in values(each.text) if v.kind is ValueKind.AMOUNT}
        return numbers(self._grounds.keys | self._grounds.users_keys | stated)

    @cached_property
    def _overlap(self) -> float:
        """The share of all the claims' content words that the grounds hold."""
        words = content_words(" ".join(each.text for each in self._sentences if each.is_claim))
        return len(words & self._grounds.index.keys()) / len(words) if words else 0.5

    def _weigh(self, sentence: Sentence, premise: Premise, inference: Inference) -> Support:
        grounds, words = self._grounds, content_words(sentence.text)
        own = len(words & terms(premise.text)) / len(words) if words else self._overlap
        names = {name for name in _NAME.findall(sentence.text) if content_words(name) - grounds.index.keys()}
        chance = min(max(inference.entailment, 1e-4), 1 - 1e-4)
        log_odds = (
            _ENTAILMENT * math.log(chance / (1 - chance))
            + _OVERLAP * (own + self._overlap) / 2
            + _UNKNOWN_NAMES * math.sqrt(len(names))
            + _CONTRADICTED * (inference.contradiction > _CERTAIN)
            + _INTERCEPT
        )
        may_pass, may_fail, note = inference.entailment >= 0.5, True, ""
        if unknown := self._unknown(sentence):
            may_pass, note = False, f"the evidence does not state {unknown[0].text}"
        elif premise.best.is_record and (elsewhere := _values_not_in(premise, sentence.text)):
            may_pass, note = False, f"the records that match it do not state {elsewhere[0].text}"
        if grounds.is_partial:
            may_fail, note = False, "a tool's result was not captured"
        elif _says_little(premise.best):
            computed = any(
                could_be_computed(value, self._operands - numbers([value.key])) for value in unknown
            )
            may_fail = premise.is_whole and inference.contradiction > _CERTAIN and not computed
        may_fail = may_fail and (not sentence.is_tentative or inference.contradiction > _CERTAIN)
        value = 1 / (1 + math.exp(-log_odds))
        if premise.best.is_record and may_pass and inference.entailment > _CERTAIN:
            value = max(value, inference.entailment)  # Keys are terse, so few shared words mean little.
        return Support(sentence.text, value, note, premise, may_pass, may_fail)


def _cannot_judge(sentence: Sentence, premise: Premise) -> str | None:
    if is_foreign(sentence.text):
        return "it is not in English"
    if not premise.best.is_record and is_foreign(premise.text):
        return "its evidence is not in English"
    return None


def _values_not_in(premise: Premise, text: str) -> list[Value]:
    stated = known_keys(premise.text)
    return [v for v in values(text) if v.key not in stated and v.kind is not ValueKind.CAPITALS]


def _says_little(best: Passage) -> bool:
    """The model often misses what follows from records and rules, so its doubt alone is no failure."""
    return best.is_record or best.source == INSTRUCTIONS
