"""Transcripts and traces of every supported format, read into the one conversation model."""

from evalnest.transcripts.messages import FORMATS, is_message
from evalnest.transcripts.reading import is_transcript, read_item, read_messages, read_reply
from evalnest.transcripts.tools import read_tools
from evalnest.transcripts.traces import holds_spans, is_complete_trace, read_traces
from evalnest.transcripts.writing import to_chat, tools_to_chat

__all__ = [
    "FORMATS",
    "holds_spans",
    "is_complete_trace",
    "is_message",
    "is_transcript",
    "read_item",
    "read_messages",
    "read_reply",
    "read_tools",
    "read_traces",
    "to_chat",
    "tools_to_chat",
]
