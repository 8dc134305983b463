"""The front door: batches, services and stored runs."""

from evalnest.api.adapters import as_evaluator
from evalnest.api.export import export_failures
from evalnest.api.run import Run, evaluate, evaluate_sync, open_run
from evalnest.api.service import Service, Ticket, open_service
from evalnest.api.stored import load_report, stored_items, verify

__all__ = [
    "Run",
    "Service",
    "Ticket",
    "as_evaluator",
    "evaluate",
    "evaluate_sync",
    "export_failures",
    "load_report",
    "open_run",
    "open_service",
    "stored_items",
    "verify",
]
