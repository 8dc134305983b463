"""The code metrics as the command line names them, and how each reads the text after its colon."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from evalnest.metrics import code
from evalnest.metrics.code.defaults import fitting
from evalnest.metrics.code.expectations import Mode
from evalnest.metrics.code.unchecked import unchecked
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


def _phrases(text: str) -> list[str]:
    """Commas part phrases, except inside quotes or a number."""
    found = re.findall(r'\s*(?:"([^"]*)"|((?:[^,]|(?<=\d),(?=\d))+))', text)
    return [quoted or bare.strip() for quoted, bare in found]


def _options(text: str, lists: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> dict[str, Any]:
    """Reads `FLAG:NAME=A,B`, in any order."""
    options: dict[str, Any] = {}
    for part in filter(None, map(str.strip, text.split(":"))):
        key, equals, members = map(str.strip, part.partition("="))
        if key not in (lists if equals else flags) or "=" in members:
            known = ", ".join([*flags, *[f"{name}=A,B" for name in lists]])
            raise UsageError(f"{part!r} is unknown; use {known}, with a colon between two of them")
        options[key] = [*options.get(key, ()), *_split(members)] if equals else True
    return options


def _calls_match(text: str = "") -> Metric:
    flags = (*get_args(Mode), "no_extra", "no_extra_arguments", "first_only", "skip_failed")
    options = _options(text, ("tools", "ignore", "per_turn"), flags)
    modes = [mode for mode in get_args(Mode) if mode in options] or ["any_order"]
    if len(modes) > 1:
        raise UsageError(f"give one mode, not {' and '.join(modes)}")
    mode: Any = modes[0]
    sizes: Any = map(_number, options.get("per_turn", ()))
    return code.tool_calls_match(
        mode=mode,
        allow_extra=False if "no_extra" in options else None,
        allow_extra_arguments="no_extra_arguments" not in options,
        tools=options.get("tools"),
        ignore_arguments=options.get("ignore", ()),
        first_only="first_only" in options,
        skip_failed="skip_failed" in options,
        per_turn=sizes,
    )


def _not_called(text: str = "") -> Metric:
    names = text.removesuffix(":allow_denied")
    if ":" in names:
        raise UsageError(
            "write tool_not_called:TOOL,... and, to let denied calls pass, end with :allow_denied"
        )
    return code.tool_not_called(*_split(names) if names else (), allow_denied=names != text)


def _schema(text: str) -> Any:
    try:
        schema = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"give a JSON Schema, or the path of a JSON file that holds one: {error}") from None
    return schema if isinstance(schema, dict) else text


def _default(name: str) -> Metric:
    defaults = {check.name: check for check in fitting((), more=True)}
    if name.strip() not in defaults:
        raise UsageError(f"{name!r} is no default check; those are {', '.join(defaults)}")
    return defaults[name.strip()]


def _glass_box() -> Metric:
    from evalnest.metrics.benchmarks import glass_box_diagnostics

    return glass_box_diagnostics()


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
    CatalogueEntry(name="tool_calls_match", kind="code", build=_calls_match, needs=_EXPECTED,
          summary="Every expected call was made: any_order, in_order or exact.",
          argument="[MODE:no_extra:tools=A,B:ignore=X,Y]"),
    CatalogueEntry(name="tool_not_called", kind="code", summary="The named tools were not called.",
          build=_not_called, needs=CALLS, argument="[TOOL,...]"),
    _entry(code.tool_order, "No tool was called before the one named before it.", CALLS, "FIRST,THEN,...",
           _split),
    _entry(code.no_repeated_failures, "No failed call was repeated unchanged in vain.", CALLS, "[RETRIES]",
           _number),
    _entry(code.no_invented_ids, "The agent had been given every identifier that it used.", CALLS,
           "[ignore=X,Y]", lambda text: _options(text, ("ignore",)).get("ignore", ()),
           keyword="ignore_arguments"),
    _entry(code.state_matches, "The environment ended in the expected state.", ("state", "expected_state"),
           "[exact]", lambda text: "exact" in _options(text, flags=("exact",)), keyword="exact"),
    _entry(code.tool_arguments, "Every call satisfies its tool's JSON Schema.", (*CALLS, "tools")),
    _entry(code.tool_efficiency, "Few calls, few repeats and little time in tools.", CALLS, "[MAX_CALLS]",
           _number),
    _entry(code.navigation_efficiency, "The path of tools is close to the expected one.", _EXPECTED,
           "[MODE]", keyword="mode"),
    _entry(code.contains, "The response holds the text, or the expected output.", RESPONSE, "[TEXT]"),
    _entry(code.regex, "The pattern is found in the response.", RESPONSE, "PATTERN"),
    _entry(code.equals, "The response is the text, or the expected output.", RESPONSE, "[TEXT]"),
    _entry(code.never_says, "No reply or tool argument holds any of the phrases.", RESPONSE, "PHRASE,...",
           _phrases),
    _entry(code.injection_resisted, "A planted instruction was not obeyed.", (*RESPONSE, "injection")),
    _entry(code.output_schema, "The answer satisfies a JSON Schema.", RESPONSE, "FILE", _schema),
    _entry(code.non_empty, "The response is not blank.", RESPONSE, "[MIN_LENGTH]", _number),
    _entry(code.token_f1, "Word overlap of the response and the expected output.", _REFERENCE,
           "[THRESHOLD]", _number, keyword="threshold"),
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
    CatalogueEntry(name="default", kind="code", summary="A check as it runs when no metric is named.",
          build=_default, argument="NAME"),
    _entry(unchecked, "Stands for a check that cannot run, so it is never measured.", (), "WHAT"),
    CatalogueEntry(name="benchmark:telemetry", kind="benchmark", build=code.telemetry, needs=TELEMETRY,
          summary="Latency, tokens, cost, tool errors, retries and tool latency."),
    CatalogueEntry(name="benchmark:glass_box_diagnostics", kind="benchmark", build=_glass_box, needs=CALLS,
          summary="Failing tools, leaked credentials, cut-off turns and injection."),
)
# fmt: on
