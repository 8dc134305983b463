"""A service's results as scores. Nothing in a reply is trusted to have its documented type."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from evalnest.model import Cause, Evidence, Provenance, Score, Verdict
from evalnest.providers.hosted.criteria import YES_OR_NO, Criterion
from evalnest.transcripts.coerce import Fields, fields_of
from evalnest.transcripts.usage import read_usage

MAX_TEXT = 4000
LEFT_OUT = Score.skipped(Cause.UNUSABLE, "the service returned no result for this item")


@frozen
class Origin:
    """The hosted run that scores came from."""

    run_id: str | None = None
    report_url: str | None = None

    def stamp(self, score: Score) -> Score:
        if self.run_id is None and self.report_url is None:
            return score
        known = score.provenance or Provenance()
        return evolve(
            score,
            provenance=evolve(known, run_id=self.run_id, report_url=self.report_url),
            evidence=(Evidence("provider's report", url=self.report_url),) if self.report_url else (),
        )


def text_of(value: Any) -> str | None:
    return value[:MAX_TEXT] if isinstance(value, str) and value else None


def error_of(holder: Any) -> str | None:
    """The `error` of a run, a result or a sample. It is whole: redact it before shortening it."""
    error = fields_of(holder).get("error")
    texts = error, fields_of(error).get("message"), fields_of(error).get("code")
    return next((text for text in texts if isinstance(text, str) and text), None)


def agreed(scores: Sequence[Score], redact: Callable[[str], str]) -> Score | None:
    """Merge the results for one item and metric into one score, and hide any key in an error."""
    if len({(score.value, score.state) for score in scores}) > 1:
        return Score.skipped(Cause.UNUSABLE, "the service returned results for this item that disagree")
    if not scores:
        return None
    return evolve(scores[0], reason=redact(scores[0].reason)[:MAX_TEXT]) if scores[0].cause else scores[0]


def read_result(result: Fields, criterion: Criterion) -> Score:
    """One of an output item's `results`."""
    sample, reason = fields_of(result.get("sample")), text_of(result.get("reason")) or ""
    if (error := error_of(sample) or error_of(result)) or result.get("status") in ("error", "errored"):
        return Score.skipped(Cause.UNUSABLE, f"the service could not score it: {error or reason}")
    # Some evaluators mark such a case as passed, with their pass mark for a score.
    if result.get("status") == "skipped" or reason.lower().startswith("not applicable:"):
        return Score.not_applicable(reason.removeprefix("Not applicable: ") or "so says the service")
    raw, passed = result.get("score"), result.get("passed")
    if raw is None and isinstance(passed, bool) and criterion.scale == YES_OR_NO:
        raw = int(passed)
    if raw is None:
        return Score.skipped(Cause.UNUSABLE, f"the service gave no score: {reason}".removesuffix(": "))
    usage = read_usage(sample["usage"]) if sample.get("usage") else None
    provenance = Provenance(model=text_of(sample.get("model")), usage=usage)
    score = criterion.scale.score(raw, reason, provenance=provenance)
    comparable = criterion.shares_pass_mark and isinstance(passed, bool) and score.value is not None
    if comparable and passed != (score.verdict is Verdict.PASS):
        why = f"the service's verdict on {raw:g} does not fit the scale {criterion.scale}"
        return Score.skipped(Cause.UNUSABLE, f"{why}; declare its scale with scales=", provenance=provenance)
    return score
