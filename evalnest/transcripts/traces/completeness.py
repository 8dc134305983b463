"""Whether a trace is whole. Exporters send spans as they end, so a trace often comes in several pieces."""

from evalnest.transcripts.traces import runs
from evalnest.transcripts.traces.activity import HANDOFFS, Activity, kind_of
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
    # The absent parent of one whole run may be an HTTP request or a job, which says nothing of the agent.
    if len(tops) == 1 and _is_whole_run(tops[0], dialogue):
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


def _is_whole_run(span: Span, dialogue: TraceDialogue) -> bool:
    """A model call, a tool's run, a graph's node and an agent that hands over may each have a sequel."""
    calls = [call for entry in dialogue.entries for call in entry.calls]
    return (
        kind_of(span) in ("agent", "chain", None)
        and not runs.is_logged_by_hand(span)  # Such a run has only other runs around it.
        and "langgraph_node" not in str(span.attributes.get("metadata"))
        and not (calls and calls[-1].name.startswith(HANDOFFS))
    )
