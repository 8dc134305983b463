"""The five actors and their messages. `pipeline` wires them; `batch` and `service` hold the two policies."""

from evalnest.actors.branch import SourceBranch
from evalnest.actors.breaker import BreakerActor
from evalnest.actors.circuit import Breaker, BreakerState
from evalnest.actors.compiled import CompiledSource
from evalnest.actors.evaluator import EvaluatorActor
from evalnest.actors.ledger import Ledger
from evalnest.actors.messages import (
    Admit,
    Announce,
    Entry,
    Evaluate,
    Evaluated,
    EvaluatorStarted,
    EvaluatorStopped,
    Flush,
    Job,
    JobResult,
    Offer,
    Open,
    Restore,
    RunCase,
    Settle,
    ToBreaker,
    ToReporter,
    ToSplitter,
)
from evalnest.actors.pipeline import Pipeline
from evalnest.actors.reporter import ReporterActor
from evalnest.actors.runner import RunnerActor
from evalnest.actors.source import Source, errors_and
from evalnest.actors.splitter import SplitterActor
from evalnest.actors.statistics import RunStatistics, SourceStatistics

__all__ = [
    "Admit",
    "Announce",
    "Breaker",
    "BreakerActor",
    "BreakerState",
    "CompiledSource",
    "Entry",
    "Evaluate",
    "Evaluated",
    "EvaluatorActor",
    "EvaluatorStarted",
    "EvaluatorStopped",
    "Flush",
    "Job",
    "JobResult",
    "Ledger",
    "Offer",
    "Open",
    "Pipeline",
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
