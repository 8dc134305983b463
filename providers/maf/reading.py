"""The results of any MAF evaluator as our scores."""

from collections.abc import Container, Iterator, Mapping

import agent_framework as maf
from attrs import evolve

from evalnest.model import Cause, Score, Severity, Verdict
from evalnest.providers.hosted.builtins import BUILTINS
from evalnest.providers.hosted.results import Origin, text_of
from evalnest.providers.hosted.scale import Scale
from evalnest.transcripts.coerce import fields_of

FOUNDRY = "Microsoft Foundry"
"""The provider of MAF's own `FoundryEvals`, whose scales are known."""
OVERALL = "overall"
"""The name of an evaluator's verdict on an item, where its scores do not tell it."""


def item_results(results: maf.EvalResults) -> Iterator[maf.EvalItemResult]:
    """An evaluator need only count its verdicts. Those that it does not list come without an id."""
    yield from results.items
    if results.status == "completed" and not results.items:
        for count, status in (("passed", "pass"), ("failed", "fail"), ("errored", "error")):
            yield from [maf.EvalItemResult("", status)] * (results.result_counts or {}).get(count, 0)


def left_out(results: maf.EvalResults) -> Score:
    """The score of an item that `results` say nothing of."""
    if results.status == "completed":
        score = Score.skipped(Cause.UNUSABLE, "the evaluator returned no result for this item")
    else:
        cause = Cause.TIMEOUT if results.status == "timeout" else Cause.ERROR
        score = Score.skipped(
            cause, f"the run ended as {results.status}: {results.error or 'no reason given'}"
        )
    return _origin(results).stamp(score)


def read_scores(
    results: maf.EvalResults, item: maf.EvalItemResult, scales: Mapping[str, Scale]
) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    for given in item.scores:
        known = BUILTINS.get(given.name) if results.provider == FOUNDRY else None
        scale, name = scales.get(given.name) or (known and known.scale), free_name(given.name, scores)
        # An evaluator that broke on an item leaves a zero, which must not blame the agent.
        broke = item.is_error and not given.passed
        scores[name] = evolve(_lost(item) if broke else _score(given, scale), name=name)
    verdicts, name = {score.verdict for score in scores.values()}, free_name(OVERALL, scores)
    if (item.is_passed and not scores) or (item.is_failed and verdicts <= {Verdict.PASS}):
        scores[name] = Score(float(item.is_passed), item.error_message or "", name=name)
    elif not item.is_passed and verdicts <= {Verdict.PASS}:
        scores[name] = evolve(_lost(item), name=name)
    origin = _origin(results)
    return {name: origin.stamp(score) for name, score in scores.items()}


def free_name(name: str, taken: Container[str]) -> str:
    free, number = name, 1
    while free in taken:
        free = f"{name}#{(number := number + 1)}"
    return free


def _score(given: maf.EvalScoreResult, scale: Scale | None) -> Score:
    """The evaluator's own verdict decides, unless the scale has a pass mark. No scale is ever guessed."""
    reason, raw = text_of(fields_of(given.sample).get("reason")) or "", given.score
    if raw is None or raw != raw:  # Foundry's null, and NaN
        return Score.skipped(Cause.UNUSABLE, f"the evaluator gave no score: {reason}".removesuffix(": "))
    if scale is not None:
        score = scale.score(raw, reason)
        if given.passed is None or score.value is None or scale.passes_at is not None:
            return score
        verdict, severity = (Verdict.PASS, Severity.NONE) if given.passed else (Verdict.FAIL, Severity.MEDIUM)
        return evolve(score, threshold=None, verdict=verdict, severity=severity)
    if given.passed is None:
        why = f"{raw!r} has no verdict and no known scale; declare it with scales="
        return Score.skipped(Cause.UNUSABLE, why)
    note = "" if raw == given.passed else f" (its own score is {raw!r})"
    return Score(float(given.passed), (reason + note).strip())


def _lost(item: maf.EvalItemResult) -> Score:
    why = item.error_message or item.error_code or f"its status is {item.status!r}"
    return Score.skipped(Cause.UNUSABLE, f"the evaluator could not score it: {why}")


def _origin(results: maf.EvalResults) -> Origin:
    """`LocalEvaluator` has no run, and puts the evaluation's name in `run_id`."""
    return Origin(None if results.eval_id == "local" else results.run_id or None, results.report_url or None)
