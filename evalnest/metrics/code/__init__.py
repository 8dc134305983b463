"""Metrics that need no judge. They run inline, so each builds its usual scores once."""

from evalnest.metrics.code import match
from evalnest.metrics.code.budgets import cost, latency, telemetry, time_to_first_token, tokens, tool_latency
from evalnest.metrics.code.conduct import (
    injection_resisted,
    never_says,
    no_repeated_failures,
    tool_not_called,
    tool_order,
)
from evalnest.metrics.code.expectations import tool_calls_match
from evalnest.metrics.code.identifiers import no_invented_ids
from evalnest.metrics.code.navigation import navigation_efficiency
from evalnest.metrics.code.outcomes import retry_rate, tool_error_rate, tool_success
from evalnest.metrics.code.recorded import field
from evalnest.metrics.code.schemas import output_schema, tool_arguments
from evalnest.metrics.code.selection import tool_called, tool_efficiency, tool_selection
from evalnest.metrics.code.state import state_matches
from evalnest.metrics.code.text import contains, equals, non_empty, regex, token_f1
from evalnest.metrics.code.workflows import (
    workflow_duration,
    workflow_edge,
    workflow_executors,
    workflow_finished,
    workflow_tool_success,
    workflow_tools,
)

__all__ = [
    "contains",
    "cost",
    "equals",
    "field",
    "injection_resisted",
    "latency",
    "match",
    "navigation_efficiency",
    "never_says",
    "no_invented_ids",
    "no_repeated_failures",
    "non_empty",
    "output_schema",
    "regex",
    "retry_rate",
    "state_matches",
    "telemetry",
    "time_to_first_token",
    "token_f1",
    "tokens",
    "tool_arguments",
    "tool_called",
    "tool_calls_match",
    "tool_efficiency",
    "tool_error_rate",
    "tool_latency",
    "tool_not_called",
    "tool_order",
    "tool_selection",
    "tool_success",
    "workflow_duration",
    "workflow_edge",
    "workflow_executors",
    "workflow_finished",
    "workflow_tool_success",
    "workflow_tools",
]
