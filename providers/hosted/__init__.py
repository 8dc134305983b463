"""Evaluators that run elsewhere: on Azure AI Foundry, or behind your own URL."""

from evalnest.providers.hosted.foundry import FoundryEvaluator
from evalnest.providers.hosted.http import HTTPEvaluator
from evalnest.providers.hosted.scale import Scale

__all__ = ["FoundryEvaluator", "HTTPEvaluator", "Scale"]
