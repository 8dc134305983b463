"""The views of score trees, and the reasons why an item did not pass."""

from collections.abc import Iterator, Sequence

from attrs import frozen

from evalnest.formatting import line, number, passage, shortfall, web_link
from evalnest.model import Effect, Evidence, ItemResult, Score, Severity, Share, State, Verdict
from evalnest.reports.render.view import TONES, Gauge, Tone

MAX_CHILDREN = 100
MAX_EVIDENCE = 20
_REASON = 2000
_EVIDENCE = 6000


@frozen
class EvidenceView:
    label: str
    text: str
    url: str | None


@frozen(kw_only=True)
class ScoreView:
    name: str
    tone: Tone
    verdict: str
    value: str
    gauge: Gauge | None
    terms: Sequence[str]
    """Its weight, effect, threshold and other labels."""
    reason: str
    faults: Sequence[str]
    """Those that the evidence names and the reason leaves out, such as further differences in the state."""
    warnings: str
    evidence: Sequence[EvidenceView]
    origin: str
    children: Sequence["ScoreView"]
    score: Score


def tone_of(score: Score) -> Tone:
    return "idle" if score.state is State.NOT_APPLICABLE else TONES[score.verdict]


def shown_value(score: Score) -> str:
    """The value if it was measured, and otherwise the bounds or the state."""
    if score.value is not None:
        return number(score.value, score.threshold)
    if score.state is State.PARTIAL:
        return f"{number(score.low, score.threshold)}–{number(score.high, score.threshold)}"
    return score.state.replace("_", " ")


def nodes(result: ItemResult) -> list[ScoreView]:
    """The views of an item's scores, failures first."""
    order = ["fail", "unknown", "pass", "idle"]
    ranked = sorted(result.scores.items(), key=lambda pair: order.index(tone_of(pair[1])))
    return [node(key, score) for key, score in ranked]


def node(name: str, score: Score, share: Share | None = None, *, informs: bool = False) -> ScoreView:
    """A score that only `informs`, such as precision, decides nothing and so shows no verdict."""
    tone: Tone = "" if informs and score.value is not None else tone_of(score)
    shares: Sequence[Share | None] = score.shares or [None] * len(score.children)
    evidence = [
        _evidence(each) for each in score.evidence[:MAX_EVIDENCE] if not (each.kind or _only_points(each))
    ]
    faults = [
        each.label for each in score.evidence[:MAX_EVIDENCE] if each.kind and each.label not in score.reason
    ]
    url = score.provenance.report_url if score.provenance else None
    if url and all(each.url != url for each in score.evidence):
        evidence.append(_evidence(Evidence("provider's report", url=url)))
    bounds = (score.low, score.high) if score.value is None else None
    return ScoreView(
        name=line(name, 120),
        tone=tone,
        verdict={"idle": "n/a", "unknown": "unknown", "": ""}.get(tone, score.verdict.value),
        value=shown_value(score),
        gauge=None
        if tone == "idle"
        else Gauge(value=score.value, bounds=bounds, mark=score.threshold if tone else None, tone=tone),
        terms=list(_terms(score, share)) if tone else [],
        reason=passage(score.reason, _REASON),
        faults=[line(fault, _REASON) for fault in faults],
        warnings=line(", ".join(score.warnings), _REASON),
        evidence=evidence,
        origin=_origin(score),
        children=[
            node(child.name, child, part, informs=part is None)
            for child, part in zip(score.children[:MAX_CHILDREN], shares, strict=False)
        ],
        score=score,
    )


def causes(name: str, score: Score) -> Iterator[tuple[str, Score]]:
    """The deepest scores that explain why this one failed or is unknown, each with its path."""
    parts = [
        child
        for child in (score.children if score.shares else ())
        if child.verdict is score.verdict and child.state is not State.NOT_APPLICABLE
    ]
    for child in sorted(parts, key=lambda child: (-child.severity.rank, child.high)):
        yield from causes(f"{name} › {child.name}", child)
    if not parts:
        yield name, score


def explanations(result: ItemResult) -> Iterator[tuple[str, str]]:
    """Why the item did not pass: where, and the reason. The text is still the user's own, uncut."""
    if result.error is not None:
        yield "", f"the agent failed: {result.error}"
    elif result.item.unreadable is not None:
        yield "", result.item.unreadable
    elif result.verdict is not Verdict.PASS:
        tone = TONES[result.verdict]
        blamed = [(key, score) for key, score in result.scores.items() if tone_of(score) == tone]
        for key, score in blamed:
            for path, leaf in causes(key, score):
                yield path, leaf.reason or (shown_value(leaf) if leaf.value is None else shortfall(leaf))
        if not blamed:
            yield "", "nothing was measured"


def first_explanation(result: ItemResult, if_passed: str = "") -> tuple[str, str]:
    return next(explanations(result), ("", if_passed))


def _terms(score: Score, share: Share | None) -> Iterator[str]:
    if share is not None:
        yield f"weight {share.weight:.3g}"
        if share.effect is not Effect.AVERAGED:
            yield "can veto" if share.effect is Effect.VETO else "warns"
        if not share.required:
            yield "optional"
    if score.strategy:
        yield line(score.strategy.replace("_", " "))
    if score.threshold is not None and score.state is not State.NOT_APPLICABLE:
        yield f"needs {score.threshold:g}"
    if score.state is State.PARTIAL:
        yield f"{score.coverage:.0%} measured"
    severity = (share and share.severity) or score.severity
    if score.verdict is Verdict.FAIL and (severity is Severity.CRITICAL or score.shares):
        yield f"{severity} severity"
    if (more := len(score.children) - MAX_CHILDREN) > 0:
        yield f"{more:,} parts left out"
    if (more := len(score.evidence) - MAX_EVIDENCE) > 0:
        yield f"{more:,} pieces of evidence left out"


def _only_points(evidence: Evidence) -> bool:
    """Whether the evidence only names tool calls, which are shown as links into the conversation."""
    return bool(evidence.calls) and not (evidence.text or evidence.url)


def _evidence(evidence: Evidence) -> EvidenceView:
    url = web_link(evidence.url)
    text = "\n".join(map(str, filter(None, [evidence.text, None if url else evidence.url])))
    return EvidenceView(line(evidence.label), passage(text, _EVIDENCE), url)


def _origin(score: Score) -> str:
    if (origin := score.provenance) is None:
        return ""
    facts = [
        origin.model,
        origin.rubric_version and f"rubric {origin.rubric_version}",
        origin.run_id and f"run {origin.run_id}",
        "cached" if origin.cached else None,
    ]
    return line(" · ".join(filter(None, facts)))
