"""The outside world. Each provider is imported on first use, so that none slows the others' start."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalnest.providers.agents.http import HTTPAgent as HTTPAgent
    from evalnest.providers.agents.langgraph import LangGraphAgent as LangGraphAgent
    from evalnest.providers.agents.maf import MAFAgent as MAFAgent
    from evalnest.providers.agents.maf import MAFWorkflow as MAFWorkflow
    from evalnest.providers.agents.openai_agents import OpenAIAgentsAgent as OpenAIAgentsAgent
    from evalnest.providers.agents.pydantic_ai import PydanticAIAgent as PydanticAIAgent
    from evalnest.providers.agents.tool_agent import ToolAgent as ToolAgent
    from evalnest.providers.judges import AzureOpenAIJudge as AzureOpenAIJudge
    from evalnest.providers.judges import OpenAIJudge as OpenAIJudge

_MODULES = {
    "HTTPAgent": "agents.http",
    "LangGraphAgent": "agents.langgraph",
    "MAFAgent": "agents.maf",
    "MAFWorkflow": "agents.maf",
    "OpenAIAgentsAgent": "agents.openai_agents",
    "PydanticAIAgent": "agents.pydantic_ai",
    "ToolAgent": "agents.tool_agent",
    "AzureOpenAIJudge": "judges",
    "OpenAIJudge": "judges",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
