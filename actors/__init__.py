"""The five actors, their messages, and the pipeline that wires them."""

from evalnest.actors.accounts import RunStatistics, SourceStatistics
from evalnest.actors.branch import SourceBranch
from evalnest.actors.breaker import BreakerActor
from evalnest.actors.circuit import Breaker, BreakerState
from evalnest.actors.desk import Desk
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.ledger import Entry, Ledger
from evalnest.actors.messages import (
    Admit,
    Announce,
    Evaluate,
    Flush,
    Job,
    Offer,
    Open,
    Release,
    Restore,
    RunCase,
    Settle,
    ToBreaker,
    ToReporter,
    ToSplitter,
)
from evalnest.actors.pipeline import Pipeline
from evalnest.actors.plan import Plan
from evalnest.actors.reporter import ReporterActor
from evalnest.actors.runner import RunnerActor
from evalnest.actors.source import Source, errors_and
from evalnest.actors.splitter import SplitterActor

__all__ = [
    "Admit",
    "Announce",
    "Breaker",
    "BreakerActor",
    "BreakerState",
    "Desk",
    "Entry",
    "Evaluate",
    "EvaluatorActor",
    "Flush",
    "Job",
    "Ledger",
    "Offer",
    "Open",
    "Pipeline",
    "Plan",
    "Release",
    "ReporterActor",
    "Restore",
    "RunCase",
    "RunStatistics",
    "RunnerActor",
    "Settle",
    "Source",
    "SourceBranch",
    "SourceStatistics",
    "SplitterActor",
    "ToBreaker",
    "ToReporter",
    "ToSplitter",
    "errors_and",
]
