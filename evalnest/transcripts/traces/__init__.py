"""Traces: spans in, one item for each trace out.

`spans` and `attributes` take the containers off. `otel` and `openinference` say what one span means.
`activity` sorts a trace's spans, `timeline` and `conversation` merge them, and `items` makes the item.
"""

from evalnest.transcripts.traces.items import read_traces, trace_fields
from evalnest.transcripts.traces.spans import holds_spans

__all__ = ["holds_spans", "read_traces", "trace_fields"]
