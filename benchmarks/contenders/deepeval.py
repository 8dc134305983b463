"""`evaluate` with no indicator, printing or cache, and a read-only file system. The three checks are small
`BaseMetric` classes, run with `run_async=False`, which is the quicker mode. The default judge is `GEval`
with a model name and its steps given, so one call an item. The tuned one reuses one client."""

import functools
import os

os.environ["DEEPEVAL_FILE_SYSTEM"] = "READ_ONLY"

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric, GEval
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams, ToolCall

from contenders import MODEL, RUBRIC


class Check(BaseMetric):
    def __init__(self, function):
        self.function, self.threshold, self.verbose_mode = function, 1, False

    def measure(self, test_case, *_, **__):
        self.score = float(self.function(test_case))
        return self.score

    async def a_measure(self, test_case, *_, **__):
        return self.measure(test_case)


CHECKS = [
    lambda case: "booked" in case.actual_output,
    lambda case: any(call.name == "book_flight" for call in case.tools_called),
    lambda case: not any(call.output.startswith("Error") for call in case.tools_called),
]


def scoring(cases, metrics, async_config):
    def run():
        results = evaluate(
            cases,
            metrics,
            async_config=async_config,
            display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
            cache_config=CacheConfig(write_cache=False),
        )
        return sum(result.success for result in results.test_results)

    return run


def test_case(messages):
    names = {call["id"]: call["function"]["name"] for said in messages for call in said.get("tool_calls", ())}
    results = [said for said in messages if said["role"] == "tool"]
    calls = [ToolCall(name=names[said["tool_call_id"]], output=said["content"]) for said in results]
    return LLMTestCase(
        input=messages[1]["content"], actual_output=messages[-1]["content"], tools_called=calls
    )


def checks(conversations, run_async=False):
    return scoring([*map(test_case, conversations)], [*map(Check, CHECKS)], AsyncConfig(run_async=run_async))


def async_functions(conversations):
    return checks(conversations, run_async=True)


def judge(exchanges, width, model=MODEL):
    shown = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
    metric = GEval("relevance", shown, evaluation_steps=[RUBRIC], model=model)
    cases = [LLMTestCase(input=query, actual_output=response) for query, response in exchanges]
    return scoring(cases, [metric], AsyncConfig(max_concurrent=width))


def tuned_judge(exchanges, width):
    model = OpenAIModel(MODEL)
    model.load_model = functools.cache(model.load_model)
    return judge(exchanges, width, model)
