"""Adapters that run an agent and record what it did. Each module needs only its own framework."""
