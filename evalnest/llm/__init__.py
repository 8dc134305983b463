"""Asking a model any prompt: retries, rate limits, the spend cap, the cache and prices."""
