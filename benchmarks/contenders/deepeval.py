"""`evaluate` with no indicator, printing or cache, and a read-only file system. The three checks are small
`BaseMetric` classes, run with `run_async=False`, which is the quicker mode. The default judge is `GEval`
with a model name and its steps given, so one call an item. The tuned one reuses one client. Three
criteria are three tuned judges. The custom metric asks for all three at once, and keeps them in its
`score_breakdown`, since a metric has one score."""

import asyncio
import functools
import math
import os

os.environ["DEEPEVAL_FILE_SYSTEM"] = "READ_ONLY"

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric, GEval
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams, ToolCall

from contenders import CRITERIA, MODEL, RUBRIC, combined_prompt
from contenders.verdicts import Criteria


class Check(BaseMetric):
    def __init__(self, function):
        self.function, self.threshold, self.verbose_mode = function, 1, False

    def measure(self, test_case, *_, **__):
        self.score = float(self.function(test_case))
        return self.score

    async def a_measure(self, test_case, *_, **__):
        return self.measure(test_case)


class CombinedJudge(BaseMetric):
    def __init__(self, model):
        self.model, self.threshold, self.verbose_mode = model, 1, False

    def measure(self, test_case, *_, **__):
        return asyncio.run(self.a_measure(test_case))

    async def a_measure(self, test_case, *_, **__):
        prompt = combined_prompt(test_case.input, test_case.actual_output)
        reply, self.evaluation_cost = await self.model.a_generate(prompt, Criteria)
        self.score_breakdown = {name: float(each.met) for name, each in reply}
        self.reason = " ".join(each.reason for _, each in reply)
        self.score = min(self.score_breakdown.values())
        return self.score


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


def checks(conversations):
    return scoring([*map(test_case, conversations)], [*map(Check, CHECKS)], AsyncConfig(run_async=False))


def judging(exchanges, metrics, width):
    cases = [LLMTestCase(input=query, actual_output=response) for query, response in exchanges]
    return scoring(cases, metrics, AsyncConfig(max_concurrent=width))


def g_eval(model, name="relevance", rubric=RUBRIC):
    shown = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
    return GEval(name, shown, evaluation_steps=[rubric], model=model)


def one_client():
    model = OpenAIModel(MODEL)
    model.load_model = functools.cache(model.load_model)
    return model


def judge(exchanges, width):
    return judging(exchanges, [g_eval(MODEL)], width)


def tuned_judge(exchanges, width):
    return judging(exchanges, [g_eval(one_client())], width)


def three_criteria(exchanges, width):
    model = one_client()
    metrics = [g_eval(model, name, rubric) for name, rubric in CRITERIA.items()]
    return judging(exchanges, metrics, math.ceil(width / 3))  # a case runs its metrics together


def three_criteria_at_once(exchanges, width):
    return judging(exchanges, [CombinedJudge(one_client())], width)
