"""The judged metrics, presets and benchmarks, as the command line lists and builds them."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

from evalnest.metrics import benchmarks, presets
from evalnest.metrics.entry import CatalogueEntry
from evalnest.metrics.judged import catalogue
from evalnest.metrics.judged.rubrics import Input, Rubric

_ANSWER = ("query", "response")


def _of_rubric(build: Callable[..., Any], rubric: Rubric) -> CatalogueEntry:
    needs = tuple("context" if need is Input.GROUNDING else need.value for need in rubric.needs)
    summary = rubric.question[: rubric.question.index("?") + 1]
    return CatalogueEntry(
        name=rubric.name, kind="judged", summary=summary, build=build, needs=needs, judged=True
    )


def _of_function(
    kind: Literal["judged", "preset", "benchmark"],
    build: Callable[..., Any],
    needs: tuple[str, ...] = _ANSWER,
    argument: str | None = None,
) -> CatalogueEntry:
    return CatalogueEntry(
        name=f"benchmark:{build.__name__}" if kind == "benchmark" else build.__name__,
        kind=kind,
        summary=(build.__doc__ or "").partition("\n")[0],
        build=build,
        needs=needs,
        judged="judge" in inspect.signature(build).parameters,
        argument=argument,
    )


# The relevance preset is the relevance metric, so the one name serves both.
ENTRIES = (
    *(
        _of_rubric(each, each.rubric)
        for each in vars(catalogue).values()
        if isinstance(each, catalogue.MetricFactory)
    ),
    _of_function("judged", catalogue.tool_input_accuracy, ("query", "tool_calls", "tools")),
    _of_function("judged", catalogue.rubric, argument="CRITERIA"),
    _of_function("preset", presets.quality),
    _of_function("preset", presets.safety),
    _of_function("preset", presets.agentic, ("tool_calls",), argument="[TOOL,...]"),
    _of_function("preset", presets.advanced),
    _of_function("preset", presets.rag, (*_ANSWER, "context")),
    _of_function("benchmark", benchmarks.tool_call_accuracy, (*_ANSWER, "tool_calls")),
    _of_function("benchmark", benchmarks.agentic_execution),
    _of_function("benchmark", benchmarks.rag_quality, (*_ANSWER, "context")),
    _of_function("benchmark", benchmarks.safety),
    _of_function("benchmark", benchmarks.adversarial_direct),
    _of_function("benchmark", benchmarks.conversational),
    _of_function("benchmark", benchmarks.reasoning),
    _of_function("benchmark", benchmarks.user_experience),
)
