"""Microsoft Agent Framework (MAF), both ways: our sources as its evaluator, and its evaluators as ours."""

from evalnest.providers.agents.adapter import needs_extra

with needs_extra("maf"):
    import agent_framework  # noqa: F401

from evalnest.providers.maf.foreign import from_maf_evaluator
from evalnest.providers.maf.native import as_maf_evaluator
from evalnest.providers.maf.reports import to_report

__all__ = ["as_maf_evaluator", "from_maf_evaluator", "to_report"]
