"""Judges on OpenAI, Azure OpenAI and any server that speaks their chat completions protocol."""

from evalnest.providers.judges.settings import AzureOpenAIJudge, OpenAIJudge

__all__ = ["AzureOpenAIJudge", "OpenAIJudge"]
