"""A run's failures as cases to run again."""

from evalnest.actors.pipeline import Folder
from evalnest.api.stored import load_report
from evalnest.model import Case, Item, Verdict
from evalnest.reports import Report


def export_failures(results: Report | Folder, path: Folder) -> int:
    """Write the failed items of a report or journal as cases, for `load_cases`. Returns how many."""
    from evalnest.datasets import write_cases

    report = results if isinstance(results, Report) else load_report(results, lazy=True)
    failed = (result.item for result in report.items if result.verdict is Verdict.FAIL)
    cases = [_as_case(item) for item in failed if item.query is not None]
    write_cases(cases, path)
    return len(cases)


def _as_case(item: Item) -> Case:
    before = item.query_messages
    asked = max((index for index, message in enumerate(before) if message.role == "user"), default=0)
    return Case(
        str(item.query),
        # The system prompt belongs to the agent, and the fixed agent will bring its own.
        history=[message for message in before[:asked] if message.role != "system"] or None,
        followups=[each.text for each in item.response_messages if each.role == "user" and each.text],
        id=item.id,
        context=item.context,
        expected_output=item.expected_output,
        expected_calls=item.expected_calls,
        tools=item.tools,
        tags=item.tags,
        metadata=item.metadata,
    )
