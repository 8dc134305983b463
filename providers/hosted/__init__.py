"""Evaluators that run elsewhere: on Azure AI Foundry, on OpenAI, or behind your own URL."""

from evalnest.providers.hosted.evals import FoundryEvaluator, OpenAIGraders
from evalnest.providers.hosted.generic import HTTPEvaluator
from evalnest.providers.hosted.scale import Scale

__all__ = ["FoundryEvaluator", "HTTPEvaluator", "OpenAIGraders", "Scale"]
