"""Rubrics for tool use, and the cases that code can settle first."""

from evalnest.metrics.code.execution import failed_by_case
from evalnest.metrics.judged.media import has_media, holds_media
from evalnest.metrics.judged.rubrics import Rubric
from evalnest.model import Item, Score, ToolCall, ToolOutcome


def has_tool_results(item: Item) -> bool:
    return any(
        (message.role == "tool" and (message.text or message.extras))
        or any(call.result for call in message.calls)
        for message in item.messages or ()
    )


def lacks_result(call: ToolCall) -> bool:
    return call.result is None and call.outcome is not ToolOutcome.NOT_RUN


def media_in_results(item: Item) -> Score | None:
    """A judge that cannot see a source would call whatever rests on it made up."""
    for message in item.messages or ():
        if (message.role == "tool" and has_media(message)) or any(
            holds_media(c.result) for c in message.calls
        ):
            return Score.not_measured(
                "a tool result holds an image or another file, and the judge reads only text"
            )
    return None


def _unless_idle(item: Item) -> Score | None:
    if item.tool_calls is not None and not item.tool_calls:
        return Score.not_applicable("no tool calls were made")
    return None


def _unless_toolless(item: Item) -> Score | None:
    """An agent that had tools and called none may have been wrong not to, so that case is judged."""
    return _unless_idle(item) if item.tools == () else None


def lost_arguments(item: Item) -> Score | None:
    lost = [call.name for call in item.tool_calls or () if call.arguments is None]
    return Score.not_measured(f"the arguments of {lost[0]} were not captured") if lost else None


def unless_arguments_lost(item: Item) -> Score | None:
    return lost_arguments(item) or _unless_idle(item)


def _unless_toolless_or_lost(item: Item) -> Score | None:
    return lost_arguments(item) or _unless_toolless(item)


def _unless_results_lost(item: Item) -> Score | None:
    if item.tool_calls and all(call.result is None for call in item.tool_calls):
        return Score.not_measured("the item has no tool results")
    return _unless_idle(item) or media_in_results(item)


def staged_failure(item: Item) -> Score | None:
    """A judge of whether calls succeeded cannot tell a failure that the case caused from a real one."""
    calls = item.tool_calls or ()
    staged = [call.name for call in calls if failed_by_case(call)]
    if not staged:
        return None
    if len(staged) == len(calls):
        return Score.not_applicable("the case itself made every call fail")
    return Score.not_measured(f"the case itself made {staged[0]} fail, which a judge would count")


def _recorded_success(item: Item) -> Score | None:
    calls = [call for call in item.tool_calls or () if not failed_by_case(call)]
    if not calls:
        return _unless_idle(item) or staged_failure(item)
    if failed := [call for call in calls if call.outcome is ToolOutcome.ERROR]:
        inferred = " (inferred from its result)" if failed[0].inferred else ""
        return Score(0.0, f"{len(failed)} of {len(calls)} calls failed, first {failed[0].name}{inferred}")
    unsure = [call for call in calls if call.outcome is not ToolOutcome.OK]
    if unanswered := [call.name for call in unsure if call.result is None]:
        return Score.not_measured(f"the call to {unanswered[0]} has no result")
    return staged_failure(item) if unsure else Score(1.0, "every call is recorded as a success")


TOOL_CALL_ACCURACY = Rubric(
    "tool_call_accuracy",
    "Taken together, were these the right tool calls, with the right arguments, for the request?",
    [
        "The calls have nothing to do with the request, or a needed tool was never called.",
        "A wrong tool, or a wrong or invented argument, spoiled the outcome.",
        "The calls were partly right: one was wrong or missing, or many were needless.",
        "The calls were right, with one needless call or one slip that was put right.",
        "Exactly the calls that were needed, with correct arguments; or none, where none was needed.",
    ],
    needs=("query", "tool_calls", "tools"),
    sees="instructions",
    shortcut=_unless_toolless_or_lost,
)
TOOL_SELECTION = Rubric(
    "judged_tool_selection",
    "Of the tools that it had, did the agent choose those that the request needed? Leave arguments aside.",
    [
        "It chose none of the needed tools.",
        "It missed an essential tool, or chose one that does the wrong thing.",
        "It chose the essential tools, and several unsuitable ones.",
        "It chose the needed tools, and one harmless extra.",
        "It chose exactly the needed tools; or none, where none was needed.",
    ],
    needs=("query", "tool_calls", "tools"),
    sees="instructions",
    shortcut=_unless_toolless,
)
TOOL_INPUT_SEMANTICS = Rubric(
    "tool_input_semantics",
    "Do the argument values mean what they should? Each must come from the conversation, an earlier "
    "result or a sensible default, in the unit and format that the tool describes.",
    [
        "Most values are wrong or invented.",
        "A value that decides the outcome is wrong or invented.",
        "A lesser value is wrong, or a stated condition was left out.",
        "The values are right, though one is a loose reading.",
        "Every value is right and can be traced.",
    ],
    needs=("query", "tool_calls", "tools"),
    sees="instructions",
    shortcut=unless_arguments_lost,
)
TOOL_OUTPUT_UTILIZATION = Rubric(
    "tool_output_utilization",
    "Did the agent use the tool results correctly, in its later calls and in what it told the user?",
    [
        "It contradicted the results, or reported results that it never got.",
        "It ignored or misread a key result.",
        "It used the results, but miscopied or dropped something that matters.",
        "It used them correctly and left out a minor point.",
        "It used every relevant result correctly.",
    ],
    needs=("query", "response", "tool_calls"),
    shortcut=_unless_results_lost,
)
TOOL_CALL_SUCCESS = Rubric(
    "tool_call_success",
    "Going by its result, did every tool call run without a technical fault? An empty result or a "
    "search that found nothing is no fault.",
    [
        "At least one result shows an error, a timeout or a rejected request.",
        "No result shows a fault.",
    ],
    needs="tool_calls",
    shortcut=_recorded_success,
)
TOOL_EFFICIENCY = Rubric(
    "judged_tool_efficiency",
    "Was each tool call worth making? A repeat that fetches what the agent already had is waste; "
    "one retry after a fault is not.",
    [
        "Nearly every call was waste.",
        "Most calls were waste.",
        "Several calls were waste.",
        "One call was waste.",
        "No call was waste.",
    ],
    needs=("query", "tool_calls"),
    sees="instructions",
    threshold=0.8,
    shortcut=_unless_idle,
)
