"""Microsoft Agent Framework (MAF): adapters for its agents, and evaluators in both directions."""

from typing import TYPE_CHECKING

from evalnest.providers.agents.adapter import needs_extra

with needs_extra("maf"):
    import agent_framework  # noqa: F401

if TYPE_CHECKING:
    from evalnest.providers.maf.foreign import from_maf_evaluator as from_maf_evaluator
    from evalnest.providers.maf.native import as_maf_evaluator as as_maf_evaluator
    from evalnest.providers.maf.reports import to_report as to_report
else:
    import lazy_loader

    # Loaded on first use: MAF warns that its evaluation API is experimental, and the adapters do not need it.
    __getattr__, __dir__, __all__ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "foreign": ["from_maf_evaluator"],
            "native": ["as_maf_evaluator"],
            "reports": ["to_report"],
        },
    )
