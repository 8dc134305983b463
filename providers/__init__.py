"""The outside world. Each provider is imported on first use, so that none slows the others' start."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalnest.providers.judges import AzureOpenAIJudge as AzureOpenAIJudge
    from evalnest.providers.judges import OpenAIJudge as OpenAIJudge

_MODULES = {
    "AzureOpenAIJudge": "judges",
    "OpenAIJudge": "judges",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
