"""Groundedness without a key: an entailment model on the CPU, and optionally a judge for its doubts."""

import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from attrs import evolve

from evalnest.metrics.judged.metric import AnyJudge
from evalnest.model import Answers, Evaluator, Evidence, Item, Provenance, Score, UsageError, Verdict
from evalnest.providers.local import language
from evalnest.providers.local.claims import read_response
from evalnest.providers.local.grounds import Grounds
from evalnest.providers.local.model import DEFAULT_MODEL, EntailmentModel, Infer, TransformersModel
from evalnest.providers.local.support import RECIPE, ClaimCheck, Support

PASS_AT, FAIL_BELOW = 0.75, 0.2
MAX_CLAIMS = 200
MAX_CHARACTERS = 5_000_000
_ORDER = {Verdict.FAIL: 0, Verdict.INCONCLUSIVE: 1, Verdict.PASS: 2}


class EntailmentEvaluator:
    """Whether each claim of a response follows from the item's context and tool results.

    `model` is a Hugging Face name or a folder, and is loaded once, before any timeout starts. The score is
    that of the weakest claim. It passes from `pass_at`, fails below `fail_below`, and is inconclusive between
    them. `unsure` is a judge or a jury, which is asked about the inconclusive items only.

    Raises `UsageError` for bad marks, a missing folder, or without the extra `local`.
    """

    batch_size = 8
    batch_wait = 0.1
    timeout = 3600.0  # Batches take turns on the one model, and the wait counts.

    def __init__(
        self,
        model: str | os.PathLike[str] | EntailmentModel = DEFAULT_MODEL,
        *,
        pass_at: float = PASS_AT,
        fail_below: float = FAIL_BELOW,
        unsure: AnyJudge | None = None,
        name: str = "supported",
    ) -> None:
        marks = (fail_below, pass_at)
        if not all(isinstance(mark, int | float) for mark in marks) or not 0 <= fail_below <= pass_at <= 1:
            raise UsageError(f"{fail_below=} and {pass_at=}; give 0 <= fail_below <= pass_at <= 1")
        if not isinstance(model, str | os.PathLike) and not isinstance(model, EntailmentModel):
            raise UsageError(
                f"model is a hub name or a folder, not a {type(model).__name__}; a judge is unsure="
            )
        self.name, self.metrics = name, (name,)
        self.pass_at, self.fail_below = pass_at, fail_below
        self._model = TransformersModel(model) if isinstance(model, str | os.PathLike) else model
        self._judge = None if unsure is None else _groundedness(unsure)
        asked = getattr(self._judge, "fingerprint", None)
        self.fingerprint = f"{self._model.name}, recipe {RECIPE}, {fail_below} to {pass_at}, unsure: {asked}"
        self._infer: Infer | None = None
        self._turn = threading.Lock()
        self._runs: list[None] = []
        """One entry for each open run. Unlike a counter, a list needs no lock between threads."""

    def __getstate__(self) -> dict[str, Any]:
        """Another process loads its own copy of the model."""
        return vars(self) | {"_infer": None, "_turn": None, "_runs": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.Lock())

    def open(self) -> None:
        """Load the model, unless an earlier run did. Raises `UsageError` if it cannot be had."""
        self._load()
        self._runs.append(None)

    def close(self) -> None:
        """Once no run is left, batches that were abandoned stop. The model stays loaded."""
        self._runs.pop()

    @property
    def evaluate(self) -> Callable[[Sequence[Item]], Answers | Awaitable[Answers]]:
        """A plain function, which any runtime can run. With a judge, it is async."""
        return self._score if self._judge is None else self._score_and_ask

    def _load(self) -> Infer:
        if self._infer is None:
            with self._turn:
                language.identifier()
                self._infer = self._infer or self._model.load()
        return self._infer

    def _score(self, items: Sequence[Item]) -> dict[str, Score]:
        infer, in_a_run = self._load(), bool(self._runs)
        with self._turn:  # PyTorch already uses every core.
            checks = {item.id or "": _prepare(item) for item in items}
            pairs = [pair for each in checks.values() if isinstance(each, ClaimCheck) for pair in each.pairs]
            inferences = {}
            for pair, inference in infer(list(dict.fromkeys(pairs))):
                if in_a_run and not self._runs:
                    return {}
                inferences[pair] = inference
        return {
            id: self._conclude(list(each.results(inferences))) if isinstance(each, ClaimCheck) else each
            for id, each in checks.items()
        }

    async def _score_and_ask(self, items: Sequence[Item]) -> dict[str, Score]:
        assert self._judge is not None
        # A limiter of its own leaves the host's threads to the host.
        scores = await anyio.to_thread.run_sync(
            self._score, items, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
        # Only scores that the model's check gave have a provenance. The others lack an input.
        unsure = [
            item for item in items if (own := scores.get(item.id or "")) and own.unknown and own.provenance
        ]
        if unsure:
            answers: Any = await self._judge.evaluate(unsure)  # type: ignore[misc]  # as_evaluator's is async
            for id, answer in answers.items():
                (judged,) = answer.values()
                reason = f"{judged.reason} (the judge was asked because {scores[id].reason})"
                evidence = (*judged.evidence, *scores[id].evidence)
                scores[id] = evolve(judged, name=self.name, reason=reason, evidence=evidence)
        return scores

    def _verdict(self, support: Support) -> Verdict:
        if support.value is not None and support.may_pass and support.value >= self.pass_at:
            return Verdict.PASS
        if support.value is not None and support.may_fail and support.value < self.fail_below:
            return Verdict.FAIL
        return Verdict.INCONCLUSIVE

    def _conclude(self, found: list[Support]) -> Score:
        if not found:
            return Score.not_applicable("the response makes no claim")
        weakest = min(found, key=lambda each: (_ORDER[self._verdict(each)], each.value is None, each.value))
        verdict, claim = self._verdict(weakest), f"“{weakest.sentence:.300}”"
        evidence = [Evidence("weakest claim", weakest.sentence)]
        if weakest.premise is not None:
            evidence.append(
                Evidence(f"best evidence, from {weakest.premise.best.source}", weakest.premise.text)
            )
        details: dict[str, Any] = {
            "name": self.name,
            "threshold": self.pass_at,
            "evidence": evidence,
            "provenance": Provenance(model=self._model.name),
        }
        if weakest.value is None:
            return Score.not_measured(f"the model cannot judge {claim}: {weakest.note}", **details)
        reason = {
            Verdict.PASS: f"every claim is supported; the weakest is {claim}",
            Verdict.FAIL: f"{claim} is not supported",
            Verdict.INCONCLUSIVE: f"the model is unsure of {claim}",
        }[verdict] + (f": {weakest.note}" if weakest.note and verdict is not Verdict.PASS else "")
        if verdict is Verdict.INCONCLUSIVE:
            details |= {"low": 0, "high": 1, "coverage": 0}  # A composite must not count on the value.
        return Score(round(weakest.value, 4), reason, verdict=verdict, **details)


def _prepare(item: Item) -> ClaimCheck | Score:
    """The check to run, or the score of an item that needs no model."""
    if item.response is None:
        return Score.not_measured("the item has no response")
    texts = [*item.passages, item.response, *[message.text or "" for message in item.messages or ()]]
    results = [call.result or "" for message in item.messages or () for call in message.calls]
    if sum(map(len, {*texts, *results})) > MAX_CHARACTERS:
        return Score.not_measured(f"the item holds more than {MAX_CHARACTERS:,} characters")
    grounds = Grounds(item)
    if not grounds.passages:
        return Score.not_measured("the item has no context or tool results")
    sentences = read_response(item.response)
    claims = sum(sentence.is_claim for sentence in sentences)
    if not claims:
        sentences = [sentence for sentence in sentences if sentence.commits]
    if claims > MAX_CLAIMS:
        return Score.not_measured(f"the response makes {claims:,} claims, and the limit is {MAX_CLAIMS}")
    return ClaimCheck(sentences, grounds)


def _groundedness(judge: AnyJudge) -> Evaluator:
    from evalnest.api.adapters import as_evaluator
    from evalnest.metrics.judged import groundedness

    return as_evaluator(groundedness(judge))
