"""The outside world. Each provider is imported on first use, so that none slows the others' start."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalnest.providers.agents.http import HTTPAgent as HTTPAgent
    from evalnest.providers.agents.langgraph import LangGraphAgent as LangGraphAgent
    from evalnest.providers.agents.openai_agents import OpenAIAgentsAgent as OpenAIAgentsAgent
    from evalnest.providers.agents.pydantic_ai import PydanticAIAgent as PydanticAIAgent
    from evalnest.providers.agents.tool_agent import ToolAgent as ToolAgent
    from evalnest.providers.dask.runtime import DaskRuntime as DaskRuntime
    from evalnest.providers.hosted import FoundryEvaluator as FoundryEvaluator
    from evalnest.providers.hosted import HTTPEvaluator as HTTPEvaluator
    from evalnest.providers.hosted import Scale as Scale
    from evalnest.providers.judges import AzureOpenAIJudge as AzureOpenAIJudge
    from evalnest.providers.judges import OpenAIJudge as OpenAIJudge
    from evalnest.providers.local.evaluator import EntailmentEvaluator as EntailmentEvaluator
    from evalnest.providers.maf.adapter import MAFAgent as MAFAgent
    from evalnest.providers.maf.adapter import MAFWorkflow as MAFWorkflow
    from evalnest.providers.otel import OpenTelemetrySink as OpenTelemetrySink
    from evalnest.providers.otel import observe_service as observe_service

_MODULES = {
    "HTTPAgent": "agents.http",
    "LangGraphAgent": "agents.langgraph",
    "MAFAgent": "maf.adapter",
    "MAFWorkflow": "maf.adapter",
    "OpenAIAgentsAgent": "agents.openai_agents",
    "PydanticAIAgent": "agents.pydantic_ai",
    "ToolAgent": "agents.tool_agent",
    "FoundryEvaluator": "hosted",
    "HTTPEvaluator": "hosted",
    "Scale": "hosted",
    "DaskRuntime": "dask.runtime",
    "AzureOpenAIJudge": "judges",
    "OpenAIJudge": "judges",
    "EntailmentEvaluator": "local.evaluator",
    "OpenTelemetrySink": "otel",
    "observe_service": "otel",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
