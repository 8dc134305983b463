"""Asking a model any prompt: retries, rate limits, the spend cap, the cache and prices.

A `Judge` holds a model's settings, and a `ModelClient` makes calls under them.
"""
