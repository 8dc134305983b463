"""Evaluate AI agents with isolated sources and verdicts that never lie."""

from evalnest import metrics as metrics
from evalnest.model import *  # noqa: F403
