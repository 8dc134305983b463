"""Accumulators, intervals, pass^k and agreement."""
