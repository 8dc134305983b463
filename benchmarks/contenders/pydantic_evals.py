"""`Dataset.evaluate` with no progress bar and no Logfire, on an async task that hands back the recorded
run. The checks run 16 cases at a time, which is quicker than its default of all. Its tool evaluators read
spans, so the three checks are small `Evaluator` classes. The default judge is `LLMJudge` with a model name,
and the tuned one shares one model object and its client."""

import asyncio
from dataclasses import dataclass

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator, LLMJudge

from contenders import MODEL, RUBRIC

CHECKS = [
    lambda messages: "booked" in messages[-1]["content"],
    lambda messages: any(
        call["function"]["name"] == "book_flight" for said in messages for call in said.get("tool_calls", ())
    ),
    lambda messages: (
        not any(said["role"] == "tool" and said["content"].startswith("Error") for said in messages)
    ),
]


@dataclass
class Check(Evaluator):
    function: object

    def evaluate(self, ctx):
        return self.function(ctx.output)


@dataclass
class AsyncCheck(Check):
    async def evaluate(self, ctx):
        return self.function(ctx.output)


def scoring(outputs, evaluators, width):
    """`outputs` are by query."""
    dataset = Dataset(name="runs", cases=[Case(inputs=query) for query in outputs], evaluators=evaluators)

    async def recorded(query):
        return outputs[query]

    async def run():
        report = await dataset.evaluate(recorded, max_concurrency=width, progress=False)
        verdicts = ([each.value for each in case.assertions.values()] for case in report.cases)
        return sum(values == [True] * len(evaluators) for values in verdicts)

    return lambda: asyncio.run(run())


def checks(conversations, kind=Check):
    outputs = {messages[1]["content"]: messages for messages in conversations}
    return scoring(outputs, [*map(kind, CHECKS)], 16)


live_agent = checks  # it always runs a task, even for recorded runs


def async_functions(conversations):
    return checks(conversations, AsyncCheck)


def judge(exchanges, width, model=f"openai-chat:{MODEL}"):
    return scoring(dict(exchanges), [LLMJudge(RUBRIC, model=model, include_input=True)], width)


def tuned_judge(exchanges, width):
    from pydantic_ai.models.openai import OpenAIChatModel

    return judge(exchanges, width, OpenAIChatModel(MODEL))
