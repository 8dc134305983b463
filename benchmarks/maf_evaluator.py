"""CPU time per item of three code checks inside MAF: our evaluator against MAF's own `LocalEvaluator`.

Run: python benchmarks/maf_evaluator.py
"""

import asyncio

import agent_framework as maf

from contenders.maf import message
from evalnest import metrics
from evalnest.providers.maf import as_maf_evaluator
from harness import samples
from harness.tables import duration, header, row
from harness.timing import least_cpu


@maf.tool
def search_flights(to: str, day: int) -> str:
    """Find flights."""
    return to


def item(number, searches):
    messages = [*map(message, samples.conversation(number, searches))]
    expected = [maf.ExpectedToolCall("search_flights", {"to": "OSL"})]
    return maf.EvalItem(messages, tools=[search_flights], expected_tool_calls=expected)


def score(evaluator, items):
    assert asyncio.run(evaluator.evaluate(items)).passed == samples.passing(len(items))


def main():
    ours = as_maf_evaluator(
        [metrics.contains("booked"), metrics.tool_called("book_flight"), metrics.tool_calls_match()]
    )
    theirs = maf.LocalEvaluator(
        maf.keyword_check("booked"), maf.tool_called_check("book_flight"), maf.tool_call_args_match
    )
    header("Items", "Messages", "`as_maf_evaluator`, an item", "`LocalEvaluator`, an item")
    for count, searches in ((1, 1), (100, 1), (3000, 1), (100, 100)):
        items = [item(number, searches) for number in range(count)]
        costs = [duration(least_cpu(score, evaluator, items) / count) for evaluator in (ours, theirs)]
        row(f"{count:,}", len(items[0].conversation), *costs)


if __name__ == "__main__":
    main()
