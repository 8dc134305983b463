"""A service's results as scores. Nothing in a reply is trusted to have its documented type."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import evolve, frozen

from evalnest.model import Cause, Evidence, Provenance, Score, Verdict
from evalnest.providers.endpoint import MIN_SECRET_IN_PROSE, Endpoint
from evalnest.providers.hosted.criteria import YES_OR_NO, Criterion
from evalnest.transcripts.coerce import Fields, fields_of
from evalnest.transcripts.usage import read_usage

MAX_TEXT = 4000
LEFT_OUT = Score.skipped(Cause.UNUSABLE, "the service returned no result for this item")
_LACKED_INPUT = re.compile(r"must be provided|not supported|No tool calls found|Intermediate response")
"""The service also skips an item that it could not read, which is no pass."""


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


def agreed(scores: Sequence[Score], endpoint: Endpoint) -> Score | None:
    """Merge the results for one item and metric into one score, and hide any key in its reason."""
    if len({(score.value, score.state) for score in scores}) > 1:
        return Score.skipped(Cause.UNUSABLE, "the service returned results for this item that disagree")
    if not scores:
        return None
    score = scores[0]
    redact = endpoint.redact if score.cause else partial(endpoint.redact, min_length=MIN_SECRET_IN_PROSE)
    return evolve(score, reason=redact(score.reason)[:MAX_TEXT])


def reason_of(result: Fields) -> str:
    """It is whole: `agreed` redacts it before shortening it."""
    reason = result.get("reason")
    return reason if isinstance(reason, str) else ""


def read_result(result: Fields, criterion: Criterion) -> Score:
    """One of an output item's `results`."""
    sample, reason = fields_of(result.get("sample")), reason_of(result)
    if (error := error_of(sample) or error_of(result)) or result.get("status") in ("error", "errored"):
        return Score.skipped(Cause.UNUSABLE, f"the service could not score it: {error or reason}")
    # Some evaluators mark such a case as passed, with their pass mark for a score.
    if result.get("status") == "skipped" or reason.lower().startswith("not applicable:"):
        unknown = Score.not_measured if _LACKED_INPUT.search(reason) else Score.not_applicable
        return unknown(reason.removeprefix("Not applicable: ") or "so says the service")
    raw, passed = result.get("score"), result.get("passed")
    if criterion.by_verdict or (raw is None and criterion.scale == YES_OR_NO):
        raw = int(passed) if isinstance(passed, bool) else None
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
