"""Traces: spans in, one item for each trace out.

`spans`, `langfuse` and `langsmith` take the containers off, and `grouping` gathers each trace. `otel`,
`openinference`, `vercel` and `runs` say what one span means. `activity` sorts a trace's spans, `timeline`
and `conversation` merge them, and `items` makes the item.
"""

from evalnest.transcripts.traces.grouping import is_complete_trace, read_traces, trace_ends, trace_fields
from evalnest.transcripts.traces.spans import holds_spans, is_platform_record

__all__ = [
    "holds_spans",
    "is_complete_trace",
    "is_platform_record",
    "read_traces",
    "trace_ends",
    "trace_fields",
]
