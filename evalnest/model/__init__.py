"""Conversations, items, scores and the contracts between them. Nothing here does I/O."""

from evalnest.model.composite import Composite, Part
from evalnest.model.conversation import ExpectedCall, Message, ToolCall, ToolDefinition, ToolOutcome
from evalnest.model.errors import EvalnestError, InputError, JournalError, Outage, UsageError
from evalnest.model.evaluator import Answers, Evaluator, as_metric
from evalnest.model.item import Case, Item, Reply
from evalnest.model.metric import Metric
from evalnest.model.results import ItemResult, Outcome, RunInfo, SourceResult, SourceStatus
from evalnest.model.score import Cause, Effect, Evidence, Provenance, Score, Severity, Share, State, Verdict
from evalnest.model.strategies import Strategy
from evalnest.model.telemetry import Telemetry, Usage
from evalnest.model.workflow import Step, Workflow

__all__ = [
    "Answers",
    "Case",
    "Cause",
    "Composite",
    "Effect",
    "EvalnestError",
    "Evaluator",
    "Evidence",
    "ExpectedCall",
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
    "ToolOutcome",
    "Usage",
    "UsageError",
    "Verdict",
    "Workflow",
    "as_metric",
]
