"""CPU time per item of three code checks inside MAF: our evaluator against MAF's own `LocalEvaluator`.

python benchmarks/maf_evaluator.py
"""

import asyncio
import time

import agent_framework as maf

from evalnest import metrics
from evalnest.providers.maf import as_maf_evaluator


@maf.tool
def search(to: str) -> str:
    """Find flights."""
    return to


def item(number, calls):
    conversation = [maf.Message("user", [f"Book flight {number} to Oslo"])]
    for call in range(calls):
        made = maf.Content.from_function_call(str(call), "search", arguments='{"to": "OSL"}')
        result = maf.Content.from_function_result(str(call), result="SK812 has seats")
        conversation += [maf.Message("assistant", [made]), maf.Message("tool", [result])]
    conversation.append(maf.Message("assistant", ["Your flight is booked."]))
    expected = [maf.ExpectedToolCall("search", {"to": "OSL"})]
    return maf.EvalItem(conversation, tools=[search], expected_tool_calls=expected)


async def cost(evaluator, items):
    times = []
    for _ in range(5):
        began = time.process_time()
        results = await evaluator.evaluate(items, eval_name="benchmark")
        times.append(time.process_time() - began)
        assert results.all_passed
    return min(times) / len(items) * 1e6


async def main():
    ours = as_maf_evaluator(
        [metrics.contains("booked"), metrics.tool_called("search"), metrics.tool_calls_match()]
    )
    theirs = maf.LocalEvaluator(
        maf.keyword_check("booked"), maf.tool_called_check("search"), maf.tool_call_args_match
    )
    print(f"{'items':>6} {'messages':>9} {'evalnest µs':>12} {'MAF µs':>8}")
    for count, calls in ((1, 3), (100, 3), (3000, 3), (3000, 1), (100, 100)):
        items = [item(number, calls) for number in range(count)]
        print(f"{count:6} {2 * calls + 2:9} {await cost(ours, items):12.0f} {await cost(theirs, items):8.0f}")


if __name__ == "__main__":
    asyncio.run(main())
