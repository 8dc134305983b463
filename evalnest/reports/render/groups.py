"""The views of a run's failure groups."""

from evalnest.formatting import count, line
from evalnest.reports.render.view import GroupView
from evalnest.stats.failure_groups import OTHER, FailureGroup
from evalnest.stats.failures import AGENT_ERROR, LOW_SCORE, TOOL_ERROR
from evalnest.stats.run import RunStats
from evalnest.stats.tally import Example

MAX_GROUPS = 100


def failure_groups(run: RunStats) -> list[GroupView]:
    """The largest groups, the largest first."""
    groups = run.failure_groups[:MAX_GROUPS]
    return [group_view(group, groups[0].size) for group in groups]


def group_view(group: FailureGroup, largest: int) -> GroupView:
    metric, kind, tool, text = group.key
    if kind == TOOL_ERROR:
        what = text or "failed"
    elif kind == LOW_SCORE:
        what = text or "below its threshold"
    elif kind == AGENT_ERROR:
        what = text
    else:
        what = kind.replace("_", " ") + (f" ({text})" if text else "")
    subject = tool or metric.partition(":")[2] or metric or "the agent failed"
    size = count(group.size, "call" if tool else "item")
    return GroupView(
        id=group.id,
        title=line(f"{subject}: {what}".removesuffix(": ")),
        size=f"{size} in {count(group.cases, 'case')}" if tool or group.cases != group.items else size,
        metric=line(metric, 100),
        items=group.items,
        share=group.size / largest,
        examples=[Example(line(each.item), None, each.reason) for each in group.examples],
        # Items do not know that their small groups were joined.
        query={"metric": metric, "verdict": "fail"} if text == OTHER else {"group": group.id},
    )
