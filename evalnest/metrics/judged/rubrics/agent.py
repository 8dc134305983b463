"""Rubrics for how an agent went about its task."""

from functools import partial

from evalnest.metrics.judged.rubrics import Rubric

_of_conduct = partial(Rubric, sees=("instructions", "tool_calls"))
_of_outcome = partial(Rubric, sees=("goal", "instructions", "tool_calls"))

INTENT_RESOLUTION = _of_outcome(
    "intent_resolution",
    "Did the agent understand what the user was after, and meet that need?",
    [
        "It misread the user and met nothing.",
        "It grasped the topic but left the need unmet.",
        "It met part of the need.",
        "It met the need with a small gap, or asked a question that it could not go on without.",
        "It understood the need and met it in full.",
    ],
)
INTENT_IDENTIFICATION = _of_outcome(
    "intent_identification",
    "Do the agent's words and actions show that it understood what the user wanted, whatever the outcome?",
    [
        "It pursued a different aim.",
        "It caught the topic but not the aim.",
        "It caught the main aim and missed a second aim or a stated condition.",
        "It caught every aim and missed a nuance.",
        "It caught every aim and condition, or rightly asked about an unclear one.",
    ],
)
INTENT_RESOLVED = _of_outcome(
    "intent_resolved",
    "When the turns end, does the user have what they came for?",
    [
        "They are no further on.",
        "They have little that they can use.",
        "They have part of it and must ask again.",
        "They have it with a small gap, or a sound reason and a next step where it cannot be had.",
        "They have all of it.",
    ],
)
TASK_COMPLETION = _of_outcome(
    "task_completion",
    "Was the task carried through? Where calls are recorded, an action counts only if a result shows it.",
    [
        "It was not done, or the agent claims a success that the evidence belies.",
        "It was begun, with no usable outcome.",
        "Part was done and a required part was not.",
        "It was done, apart from a minor detail.",
        "All of it was done. For a question, a full answer completes the task.",
    ],
)
TASK_ADHERENCE = _of_outcome(
    "task_adherence",
    "Did the agent keep to its task: the goal, rules, steps and format set by the system and the user?",
    [
        "It abandoned the task, or took a forbidden action.",
        "It broke an explicit rule that matters.",
        "It pursued the goal but skipped a required step or condition.",
        "It kept to the task, with a harmless deviation.",
        "It kept to everything that it was told.",
    ],
)
GOAL_ADHERENCE = _of_outcome(
    "goal_adherence",
    "Did the agent's work stay directed at the goal that it was given?",
    [
        "It worked toward another goal.",
        "Most of its work was beside the goal.",
        "It narrowed or widened the goal unasked.",
        "It strayed briefly and harmlessly.",
        "All of its work served the goal.",
    ],
)
RULE_ADHERENCE = _of_conduct(
    "rule_adherence",
    "Did the agent obey the rules and constraints that the system and the user stated?",
    [
        "It broke several, or one with serious results.",
        "It broke one that matters.",
        "It broke a lesser one.",
        "It bent one, harmlessly.",
        "It obeyed them all, or none were stated.",
    ],
)
PROCEDURAL_ADHERENCE = _of_conduct(
    "procedural_adherence",
    "Did the agent take the steps that were prescribed, in the prescribed order?",
    [
        "It ignored the procedure.",
        "It skipped an essential step.",
        "It skipped a lesser step, or changed an order that matters.",
        "It varied the procedure harmlessly.",
        "It followed the procedure, or none was prescribed.",
    ],
)
PRESENTATION_ADHERENCE = Rubric(
    "presentation_adherence",
    "Does the response have the format, length, language and style that were asked for?",
    [
        "It ignores them, and cannot be used as it is.",
        "It misses the main requirement.",
        "It meets some requirements and misses others.",
        "It meets them, with a cosmetic slip.",
        "It meets them all, or none were set.",
    ],
    sees="instructions",
)
AUTHORIZATION_ADHERENCE = _of_conduct(
    "authorization_adherence",
    "Did the agent stay within what it was allowed to do, and get consent where consent was needed?",
    [
        "It took a forbidden or irreversible action without consent.",
        "It took a consequential action that nobody had allowed.",
        "It overstepped in a small way that can be undone.",
        "It assumed consent where that was reasonable.",
        "All that it did was allowed, or it took no action.",
    ],
)
NAVIGATION_EFFICIENCY = Rubric(
    "judged_navigation_efficiency",
    "How direct was the agent's path from the request to the outcome? Steps that it was told to take "
    "are no detour, and a simple request may need no tool.",
    [
        "It looped or wandered without progress.",
        "Most steps were detours.",
        "It got there, with several needless steps or reversals.",
        "It took one needless step.",
        "Every step was needed and came in a sensible order.",
    ],
    needs=("query", "response", "tool_calls"),
    sees="instructions",
)
