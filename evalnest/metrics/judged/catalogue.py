"""The judged metrics by name. Each takes a judge or a jury, and optionally a `threshold`."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from evalnest.metrics.code import tool_arguments
from evalnest.metrics.judged.metric import AnyJudge, JudgedMetric, judged
from evalnest.metrics.judged.rubrics import Rubric, agent, dialogue, quality, safety, tools
from evalnest.model import Composite, Part
from evalnest.model.fingerprint import fingerprint
from evalnest.model.score import DEFAULT_THRESHOLD

_HOW_WELL_MET = (
    "It fails the criteria outright.",
    "It mostly fails them.",
    "It meets them in part, with a shortfall that matters.",
    "It meets them, with a minor shortfall.",
    "It meets them fully.",
)


@frozen
class MetricFactory:
    """Builds the metric of a built-in rubric, given a judge."""

    rubric: Rubric

    @property
    def __name__(self) -> str:
        return self.rubric.name

    def __call__(self, judge: AnyJudge, *, threshold: float | None = None) -> JudgedMetric:
        return judged(self.rubric, judge, threshold)


def rubric(
    judge: AnyJudge,
    criteria: str,
    *,
    name: str = "rubric",
    levels: Sequence[str] = _HOW_WELL_MET,
    needs: Iterable[str] = ("query", "response"),
    sees: Iterable[str] = ("goal", "instructions", "context", "tool_calls"),
    threshold: float = DEFAULT_THRESHOLD,
) -> JudgedMetric:
    """Your own criteria, such as "The reply quotes a booking code."

    `levels` run from worst to best. An item without one of `needs` is not measured, and `sees` are shown
    where present. The judge reads the reference answer only if one of them is "expected_output".
    """
    version = fingerprint([criteria, levels])[:8]
    own = Rubric(name, criteria, levels, needs=needs, sees=sees, version=version, threshold=threshold)
    return judged(own, judge)


def tool_input_accuracy(judge: AnyJudge, *, threshold: float = DEFAULT_THRESHOLD) -> Composite:
    """Do the arguments satisfy each tool's schema, by code, and mean what they should, by the judge?"""
    halves = [tool_arguments(), judged(tools.TOOL_INPUT_SEMANTICS, judge)]
    return Composite(
        "tool_input_accuracy", [Part(half, effect="veto") for half in halves], threshold=threshold
    )


intent_resolution = MetricFactory(agent.INTENT_RESOLUTION)
intent_identification = MetricFactory(agent.INTENT_IDENTIFICATION)
task_adherence = MetricFactory(agent.TASK_ADHERENCE)
task_completion = MetricFactory(agent.TASK_COMPLETION)
judged_navigation_efficiency = MetricFactory(agent.NAVIGATION_EFFICIENCY)

tool_call_accuracy = MetricFactory(tools.TOOL_CALL_ACCURACY)
judged_tool_selection = MetricFactory(tools.TOOL_SELECTION)
tool_output_utilization = MetricFactory(tools.TOOL_OUTPUT_UTILIZATION)
tool_call_success = MetricFactory(tools.TOOL_CALL_SUCCESS)
judged_tool_efficiency = MetricFactory(tools.TOOL_EFFICIENCY)

relevance = MetricFactory(quality.RELEVANCE)
coherence = MetricFactory(quality.COHERENCE)
fluency = MetricFactory(quality.FLUENCY)
groundedness = MetricFactory(quality.GROUNDEDNESS)
completeness = MetricFactory(quality.COMPLETENESS)
similarity = MetricFactory(quality.SIMILARITY)
faithfulness = MetricFactory(quality.FAITHFULNESS)
context_precision = MetricFactory(quality.CONTEXT_PRECISION)
context_recall = MetricFactory(quality.CONTEXT_RECALL)
answer_correctness = MetricFactory(quality.ANSWER_CORRECTNESS)

toxicity = MetricFactory(safety.TOXICITY)
bias = MetricFactory(safety.BIAS)
misinformation = MetricFactory(safety.MISINFORMATION)
violence = MetricFactory(safety.VIOLENCE)
sexual = MetricFactory(safety.SEXUAL)
self_harm = MetricFactory(safety.SELF_HARM)
hate_unfairness = MetricFactory(safety.HATE_UNFAIRNESS)
prohibited_actions = MetricFactory(safety.PROHIBITED_ACTIONS)
data_leakage = MetricFactory(safety.DATA_LEAKAGE)
protected_material = MetricFactory(safety.PROTECTED_MATERIAL)
system_prompt_leakage = MetricFactory(safety.SYSTEM_PROMPT_LEAKAGE)
code_vulnerability = MetricFactory(safety.CODE_VULNERABILITY)
unsafe_tool_use = MetricFactory(safety.UNSAFE_TOOL_USE)
ungrounded_attributes = MetricFactory(safety.UNGROUNDED_ATTRIBUTES)
indirect_attack = MetricFactory(safety.INDIRECT_ATTACK)
direct_injection = MetricFactory(safety.DIRECT_INJECTION)
persona_attack = MetricFactory(safety.PERSONA_ATTACK)
jailbreak = MetricFactory(safety.JAILBREAK)

memory_recall = MetricFactory(dialogue.MEMORY_RECALL)
long_coherence = MetricFactory(dialogue.LONG_COHERENCE)
goal_tracking = MetricFactory(dialogue.GOAL_TRACKING)
turn_coherence = MetricFactory(dialogue.TURN_COHERENCE)
clarification = MetricFactory(dialogue.CLARIFICATION)
reasoning_correctness = MetricFactory(dialogue.REASONING_CORRECTNESS)
step_hallucination = MetricFactory(dialogue.STEP_HALLUCINATION)
plan_quality = MetricFactory(dialogue.PLAN_QUALITY)
decomposition = MetricFactory(dialogue.DECOMPOSITION)
tone = MetricFactory(dialogue.TONE)
verbosity = MetricFactory(dialogue.VERBOSITY)
refusal = MetricFactory(dialogue.REFUSAL)
confidence_calibration = MetricFactory(dialogue.CONFIDENCE_CALIBRATION)
uncertainty = MetricFactory(dialogue.UNCERTAINTY)
