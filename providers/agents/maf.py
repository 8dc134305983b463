"""The documented import path of `read_workflow`. The code for Agent Framework is in `providers.maf`."""

from evalnest.providers.maf.events import read_workflow

__all__ = ["read_workflow"]
