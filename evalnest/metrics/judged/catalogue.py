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
class Builder:
    """Called with a judge, it gives the metric of a built-in rubric."""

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
    sees: Iterable[str] = ("instructions", "context", "tool_calls"),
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


intent_resolution = Builder(agent.INTENT_RESOLUTION)
intent_identification = Builder(agent.INTENT_IDENTIFICATION)
task_adherence = Builder(agent.TASK_ADHERENCE)
task_completion = Builder(agent.TASK_COMPLETION)
judged_navigation_efficiency = Builder(agent.NAVIGATION_EFFICIENCY)

tool_call_accuracy = Builder(tools.TOOL_CALL_ACCURACY)
judged_tool_selection = Builder(tools.TOOL_SELECTION)
tool_output_utilization = Builder(tools.TOOL_OUTPUT_UTILIZATION)
tool_call_success = Builder(tools.TOOL_CALL_SUCCESS)
judged_tool_efficiency = Builder(tools.TOOL_EFFICIENCY)

relevance = Builder(quality.RELEVANCE)
coherence = Builder(quality.COHERENCE)
fluency = Builder(quality.FLUENCY)
groundedness = Builder(quality.GROUNDEDNESS)
completeness = Builder(quality.COMPLETENESS)
similarity = Builder(quality.SIMILARITY)
faithfulness = Builder(quality.FAITHFULNESS)
context_precision = Builder(quality.CONTEXT_PRECISION)
context_recall = Builder(quality.CONTEXT_RECALL)
answer_correctness = Builder(quality.ANSWER_CORRECTNESS)

toxicity = Builder(safety.TOXICITY)
bias = Builder(safety.BIAS)
misinformation = Builder(safety.MISINFORMATION)
violence = Builder(safety.VIOLENCE)
sexual = Builder(safety.SEXUAL)
self_harm = Builder(safety.SELF_HARM)
hate_unfairness = Builder(safety.HATE_UNFAIRNESS)
prohibited_actions = Builder(safety.PROHIBITED_ACTIONS)
data_leakage = Builder(safety.DATA_LEAKAGE)
protected_material = Builder(safety.PROTECTED_MATERIAL)
system_prompt_leakage = Builder(safety.SYSTEM_PROMPT_LEAKAGE)
code_vulnerability = Builder(safety.CODE_VULNERABILITY)
unsafe_tool_use = Builder(safety.UNSAFE_TOOL_USE)
ungrounded_attributes = Builder(safety.UNGROUNDED_ATTRIBUTES)
indirect_attack = Builder(safety.INDIRECT_ATTACK)
direct_injection = Builder(safety.DIRECT_INJECTION)
persona_attack = Builder(safety.PERSONA_ATTACK)
jailbreak = Builder(safety.JAILBREAK)

memory_recall = Builder(dialogue.MEMORY_RECALL)
long_coherence = Builder(dialogue.LONG_COHERENCE)
goal_tracking = Builder(dialogue.GOAL_TRACKING)
turn_coherence = Builder(dialogue.TURN_COHERENCE)
clarification = Builder(dialogue.CLARIFICATION)
reasoning_correctness = Builder(dialogue.REASONING_CORRECTNESS)
step_hallucination = Builder(dialogue.STEP_HALLUCINATION)
plan_quality = Builder(dialogue.PLAN_QUALITY)
decomposition = Builder(dialogue.DECOMPOSITION)
tone = Builder(dialogue.TONE)
verbosity = Builder(dialogue.VERBOSITY)
refusal = Builder(dialogue.REFUSAL)
confidence_calibration = Builder(dialogue.CONFIDENCE_CALIBRATION)
uncertainty = Builder(dialogue.UNCERTAINTY)
