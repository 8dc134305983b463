"""`Dataset.evaluate` with no progress bar and no Logfire, on an async task that hands back the recorded
run. The checks run 16 cases at a time, which is quicker than its default of all. Its tool evaluators read
spans, so the three checks are small `Evaluator` classes. The default judge is `LLMJudge` with a model name,
and the tuned one shares one model object and its client. Three criteria are three tuned judges. The custom
metric is an `Evaluator` that asks one shared agent for all three."""

import asyncio
import math
from dataclasses import dataclass

from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EvaluationReason, Evaluator, LLMJudge

from contenders import CRITERIA, MODEL, RUBRIC, combined_prompt
from contenders.verdicts import Criteria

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
class CombinedJudge(Evaluator):
    agent: Agent

    async def evaluate(self, ctx):
        reply = await self.agent.run(combined_prompt(ctx.inputs, ctx.output))
        return {name: EvaluationReason(each.met, each.reason) for name, each in reply.output}


def scoring(outputs, evaluators, width, scores=3):
    """`outputs` are by query."""
    dataset = Dataset(name="runs", cases=[Case(inputs=query) for query in outputs], evaluators=evaluators)

    async def recorded(query):
        return outputs[query]

    async def run():
        report = await dataset.evaluate(recorded, max_concurrency=width, progress=False)
        verdicts = ([each.value for each in case.assertions.values()] for case in report.cases)
        return sum(values == [True] * scores for values in verdicts)

    return lambda: asyncio.run(run())


def checks(conversations):
    outputs = {messages[1]["content"]: messages for messages in conversations}
    return scoring(outputs, [*map(Check, CHECKS)], 16)


def one_client():
    # Imported late, or the collector would walk the SDK's objects during the checks too.
    from pydantic_ai.models.openai import OpenAIChatModel

    return OpenAIChatModel(MODEL)


def judge(exchanges, width, model=f"openai-chat:{MODEL}"):
    return scoring(dict(exchanges), [LLMJudge(RUBRIC, model=model, include_input=True)], width, scores=1)


def tuned_judge(exchanges, width):
    return judge(exchanges, width, one_client())


def three_criteria(exchanges, width):
    model = one_client()
    judges = [LLMJudge(rubric, model=model, include_input=True) for rubric in CRITERIA.values()]
    return scoring(dict(exchanges), judges, math.ceil(width / 3))  # a case runs its judges together


def three_criteria_at_once(exchanges, width):
    agent = Agent(one_client(), output_type=Criteria)
    return scoring(dict(exchanges), [CombinedJudge(agent)], width)
