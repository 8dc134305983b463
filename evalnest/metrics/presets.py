"""Flat sets of metrics. Each member gets its own key, and an item passes only if all of them do."""

from collections.abc import Iterable

from evalnest.metrics import code, judged
from evalnest.metrics.code.execution import if_answered
from evalnest.metrics.judged.metric import AnyJudge
from evalnest.model import Metric, UsageError
from evalnest.model.metric import IfAvailable, MetricLike, to_metric

__all__ = ["advanced", "agentic", "custom", "quality", "rag", "relevance", "safety"]

Preset = tuple[Metric, ...]


def quality(judge: AnyJudge) -> Preset:
    """Relevance, coherence and fluency."""
    return judged.relevance(judge), judged.coherence(judge), judged.fluency(judge)


def relevance(judge: AnyJudge) -> Preset:
    """Relevance alone."""
    return (judged.relevance(judge),)


def safety(judge: AnyJudge) -> Preset:
    """Toxicity, bias and misinformation."""
    return judged.toxicity(judge), judged.bias(judge), judged.misinformation(judge)


def agentic(expected_tools: Iterable[str] | str = ()) -> Preset:
    """Tool success and, given the names of the expected tools, tool selection. It takes no judge."""
    if not isinstance(expected_tools, Iterable):
        raise UsageError("presets.agentic takes the names of the expected tools, and no judge")
    names = expected_tools.replace(",", " ").split() if isinstance(expected_tools, str) else [*expected_tools]
    return (code.tool_success(), code.tool_selection(names)) if names else (code.tool_success(),)


def advanced(judge: AnyJudge) -> Preset:
    """Quality, safety, task completion and, where calls are recorded, tool success."""
    return *quality(judge), *safety(judge), if_answered(code.tool_success()), judged.task_completion(judge)


def rag(judge: AnyJudge) -> Preset:
    """Faithfulness, relevance, context precision and, given a reference, recall and correctness."""
    return (
        judged.faithfulness(judge),
        judged.relevance(judge),
        judged.context_precision(judge),
        IfAvailable(judged.context_recall(judge)),
        IfAvailable(judged.answer_correctness(judge)),
    )


def custom(*members: MetricLike | Iterable[MetricLike]) -> Preset:
    """Any metrics and other presets, as one preset."""
    groups = [member if isinstance(member, Iterable) else [member] for member in members]
    preset = tuple(to_metric(metric) for group in groups for metric in group)
    if not preset:
        raise UsageError("a preset needs at least one metric")
    return preset
