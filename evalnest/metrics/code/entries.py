"""The code metrics as the command line names them, and how each reads the text after its colon."""

import re
from collections.abc import Callable
from typing import Any

from evalnest.metrics import code
from evalnest.metrics.entry import CatalogueEntry
from evalnest.model import Metric, UsageError

Build = Callable[..., Metric]
CALLS, RESPONSE, TELEMETRY, WORKFLOW = ("tool_calls",), ("response",), ("telemetry",), ("workflow",)


def _split(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _number(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a number") from None


def _field(text: str) -> Metric:
    scaled = re.fullmatch(r"(.+):([^:]+)\.\.([^:]+)", text)
    if scaled is None:
        return code.field(text)
    worst, best = _number(scaled[2]), _number(scaled[3])
    return code.field(scaled[1], scale=(min(worst, best), max(worst, best)), higher_is_better=worst < best)


def _edge(text: str) -> Metric:
    ends = _split(text)
    if len(ends) != 2:
        raise UsageError("an edge is two executors; write workflow_edge:FROM,TO")
    return code.workflow_edge(ends[0], ends[1])


def _entry(
    metric: Build,
    summary: str,
    needs: tuple[str, ...],
    argument: str | None = None,
    read: Callable[[str], Any] = str,
    *,
    keyword: str | None = None,
) -> CatalogueEntry:
    def build(text: str | None = None) -> Metric:
        if text is None:
            return metric()
        return metric(read(text)) if keyword is None else metric(**{keyword: read(text)})

    return CatalogueEntry(
        name=metric.__name__, kind="code", summary=summary, build=build, needs=needs, argument=argument
    )


_EXPECTED, _REFERENCE = (*CALLS, "expected_calls"), (*RESPONSE, "expected_output")

# fmt: off
ENTRIES: tuple[CatalogueEntry, ...] = (
    _entry(code.tool_success, "Every tool call succeeded.", CALLS, "[ERROR_PATTERN]", keyword="is_error"),
    _entry(code.tool_called, "The named tools were called.", CALLS, "[TOOL,...]", _split),
    _entry(code.tool_selection, "F1 of the tools called against those named or expected.", CALLS,
           "[TOOL,...]", _split),
    _entry(code.tool_calls_match, "Every expected call was made: any_order, in_order or exact.", _EXPECTED,
           "[MODE]", keyword="mode"),
    _entry(code.tool_arguments, "Every call satisfies its tool's JSON Schema.", (*CALLS, "tools")),
    _entry(code.tool_efficiency, "Few calls, few repeats and little time in tools.", CALLS, "[MAX_CALLS]",
           _number),
    _entry(code.navigation_efficiency, "The path of tools is close to the expected one.", _EXPECTED,
           "[MODE]", keyword="mode"),
    _entry(code.contains, "The response holds the text, or the expected output.", RESPONSE, "[TEXT]"),
    _entry(code.regex, "The pattern is found in the response.", RESPONSE, "PATTERN"),
    _entry(code.equals, "The response is the text, or the expected output.", RESPONSE, "[TEXT]"),
    _entry(code.non_empty, "The response is not blank.", RESPONSE, "[MIN_LENGTH]", _number),
    _entry(code.token_f1, "Word overlap of the response and the expected output.", _REFERENCE),
    CatalogueEntry(name="field", kind="code", summary="A score that the record already holds.", build=_field,
          needs=("metadata",), argument="PATH[:WORST..BEST]"),
    _entry(code.latency, "The run is within its time budget.", TELEMETRY, "[SECONDS]", _number),
    _entry(code.time_to_first_token, "The first text came within its budget.", TELEMETRY, "[SECONDS]",
           _number),
    _entry(code.tokens, "The run is within its token budget.", TELEMETRY, "[TOKENS]", _number),
    _entry(code.cost, "The run is within its cost budget.", TELEMETRY, "[DOLLARS]", _number),
    _entry(code.tool_latency, "The slowest tool's mean time is within budget.", CALLS, "[SECONDS]", _number),
    _entry(code.tool_error_rate, "At most 5% of the calls failed.", CALLS),
    _entry(code.retry_rate, "At most 10% of the calls retried a failure.", CALLS),
    _entry(code.workflow_finished, "Every executor that started also finished.", WORKFLOW),
    _entry(code.workflow_executors, "The named executors ran.", WORKFLOW, "EXECUTOR,...", _split),
    CatalogueEntry(name="workflow_edge", kind="code", summary="Control passed from one executor to another.",
          build=_edge, needs=WORKFLOW, argument="FROM,TO"),
    _entry(code.workflow_tools, "Some executor called each named tool.", WORKFLOW, "[TOOL,...]", _split),
    _entry(code.workflow_tool_success, "No executor's tool call failed.", WORKFLOW, "[EXECUTOR]"),
    _entry(code.workflow_duration, "The workflow took at most this long.", (*WORKFLOW, *TELEMETRY),
           "SECONDS", _number),
    CatalogueEntry(name="benchmark:telemetry", kind="benchmark", build=code.telemetry, needs=TELEMETRY,
          summary="Latency, tokens, cost, tool errors, retries and tool latency."),
)
# fmt: on
