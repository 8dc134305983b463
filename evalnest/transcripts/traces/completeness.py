"""Whether a trace is whole. Exporters send spans as they end, so a trace often comes in several pieces."""

from evalnest.transcripts.traces import runs
from evalnest.transcripts.traces.activity import Activity, kind_of
from evalnest.transcripts.traces.conversation import TraceDialogue
from evalnest.transcripts.traces.span import Span


def missing_part(spans: list[Span], activity: Activity, dialogue: TraceDialogue) -> str | None:
    """What shows that a part of the run is missing, if anything does."""
    tops = _tops(spans, activity)
    if any(span.start and span.end is None and runs.kind(span) == "chain" for span in tops):
        return "its outermost run has not ended"
    if len(spans) > 1:  # A root that was exported alone is read from its own messages.
        listed = {id for span in spans for id in span.descendants}
        if left_out := listed - {span.id for span in spans}:
            return f"it lacks the run {min(left_out)}, which another lists as its child"
    # A server may hand the work to a task whose link to the request was not traced.
    longest = max(tops, key=lambda span: span.last_seen - span.start, default=None)
    tops = [span for span in tops if span is longest or kind_of(span) or not _within(span, longest)]
    absent = sorted({span.parent_id for span in tops if span.parent_id is not None})
    if not absent:
        return None
    # One absent parent may be an HTTP request or a job, which says nothing of the agent.
    if len({span.parent_id for span in tops}) == 1 and (
        (len(tops) == 1 and kind_of(tops[0]) in ("agent", None)) or _ends_on_an_answer(activity, dialogue)
    ):
        return None
    return f"it lacks the span {absent[0]}, which encloses others"


def _within(span: Span, outer: Span | None) -> bool:
    return outer is not None and outer.start <= span.start and span.last_seen <= outer.last_seen


def _tops(spans: list[Span], activity: Activity) -> list[Span]:
    """The outermost spans around the agent's work."""
    by_id, seen, tops = {span.id: span for span in spans}, set[Span](), []
    works = [work.span for work in (*activity.models, *activity.tools)]
    for span in (*activity.outermost, *activity.retrievals, *works):
        while span not in seen:
            seen.add(span)
            if span.parent_id is None or span.parent_id not in by_id:
                tops.append(span)
            else:
                span = by_id[span.parent_id]
    return tops


def _ends_on_an_answer(activity: Activity, dialogue: TraceDialogue) -> bool:
    if not activity.models:
        return bool(activity.agents)
    last = activity.models[-1].span
    if activity.tools and activity.tools[-1].span.start > last.start:
        return False
    said = [entry for entry in dialogue.entries if entry.message.role == "assistant"]
    reasons = str(last.attributes.get("gen_ai.response.finish_reasons", ""))
    return not (said and said[-1].calls) and "tool" not in reasons
