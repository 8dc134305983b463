"""Conversations, items, scores and the contracts between them. Nothing here does I/O."""

from evalnest.model.composite import Composite, Part
from evalnest.model.conversation import (
    ExpectedCall,
    Message,
    Step,
    ToolCall,
    ToolDefinition,
    ToolOutcome,
    Workflow,
)
from evalnest.model.errors import EvalnestError, InputError, JournalError, Outage, UsageError
from evalnest.model.evaluator import Answers, Evaluator, as_metric
from evalnest.model.faults import Injection, ToolFault
from evalnest.model.item import Case, Ending, Item
from evalnest.model.metric import Metric
from evalnest.model.reply import Reply
from evalnest.model.results import ItemResult, Outcome, RunInfo, SourceResult, SourceStatus
from evalnest.model.rollup import Strategy
from evalnest.model.score import Cause, Effect, Evidence, Provenance, Score, Severity, Share, State, Verdict
from evalnest.model.telemetry import Telemetry, Usage

__all__ = [
    "Answers",
    "Case",
    "Cause",
    "Composite",
    "Effect",
    "Ending",
    "EvalnestError",
    "Evaluator",
    "Evidence",
    "ExpectedCall",
    "Injection",
    "InputError",
    "Item",
    "ItemResult",
    "JournalError",
    "Message",
    "Metric",
    "Outage",
    "Outcome",
    "Part",
    "Provenance",
    "Reply",
    "RunInfo",
    "Score",
    "Severity",
    "Share",
    "SourceResult",
    "SourceStatus",
    "State",
    "Step",
    "Strategy",
    "Telemetry",
    "ToolCall",
    "ToolDefinition",
    "ToolFault",
    "ToolOutcome",
    "Usage",
    "UsageError",
    "Verdict",
    "Workflow",
    "as_metric",
]
