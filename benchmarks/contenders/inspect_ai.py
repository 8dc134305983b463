"""`score` on a log that is already in memory, with no display and no copy. That is its way to score recorded
runs, and is far quicker than `eval`. The checks are `includes` and two small scorers. The default judge is
`model_graded_qa` under `eval`, and the tuned one is the same under `score`. Both use Chat Completions.
Three criteria are three tuned judges. The custom metric is a scorer that asks for all three at once."""

import json

from inspect_ai import Task, eval, score
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    GenerateConfig,
    ModelOutput,
    get_model,
)
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, includes, model_graded_qa, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import ToolCall

from contenders import CRITERIA, MODEL, RUBRIC, combined_prompt
from contenders.verdicts import Criteria


@solver
def recorded():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("recorded", state.metadata["response"])
        return state

    return solve


@scorer(metrics=[accuracy()])
def books():
    async def check(state, target):
        calls = (
            call for said in state.messages if said.role == "assistant" for call in said.tool_calls or ()
        )
        return Score(value=CORRECT if any(call.function == "book_flight" for call in calls) else INCORRECT)

    return check


@scorer(metrics=[accuracy()])
def succeeds():
    async def check(state, target):
        failed = any(said.role == "tool" and said.text.startswith("Error") for said in state.messages)
        return Score(value=INCORRECT if failed else CORRECT)

    return check


@scorer(metrics={"*": [accuracy()]})
def combined_judge(model):
    async def check(state, target):
        output = await model.generate(combined_prompt(state.input_text, state.output.completion))
        reply = Criteria.model_validate_json(output.completion)
        values = {name: CORRECT if each.met else INCORRECT for name, each in reply}
        return Score(value=values, explanation=" ".join(each.reason for _, each in reply))

    return check


def message(said):
    if said["role"] == "tool":
        return ChatMessageTool(content=said["content"], tool_call_id=said["tool_call_id"])
    if said["role"] != "assistant":
        return {"system": ChatMessageSystem, "user": ChatMessageUser}[said["role"]](content=said["content"])
    calls = [
        ToolCall(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in said.get("tool_calls", ())
    ]
    return ChatMessageAssistant(content=said["content"] or "", tool_calls=calls or None)


def run_task(samples, scorers=None, **options):
    task = Task(samples, solver=recorded(), scorer=scorers)
    (log,) = eval(task, model=None, display="none", log_realtime=False, ctl_server=False, **options)
    return log


def passed(log):
    def values(sample):
        for each in sample.scores.values():
            yield from each.value.values() if isinstance(each.value, dict) else [each.value]

    return sum(set(values(sample)) == {CORRECT} for sample in log.samples)


def scoring(samples, scorers):
    log = run_task(samples)
    log.samples = list(log.samples)
    return lambda: passed(score(log, scorers, display="none", copy=False))


def checks(conversations):
    samples = [
        Sample([*map(message, messages)], target="booked", metadata={"response": messages[-1]["content"]})
        for messages in conversations
    ]
    return scoring(samples, [includes(), books(), succeeds()])


def judging(exchanges, width):
    config = GenerateConfig(max_connections=width)
    model = get_model(f"openai/{MODEL}", config=config, responses_api=False, memoize=False)
    samples = [Sample(query, target=RUBRIC, metadata={"response": response}) for query, response in exchanges]
    return samples, model


def judge(exchanges, width):
    samples, model = judging(exchanges, width)
    return lambda: passed(run_task(samples, [model_graded_qa(model=model)], max_samples=width))


def tuned_judge(exchanges, width):
    samples, model = judging(exchanges, width)
    return scoring(samples, [model_graded_qa(model=model)])


def three_criteria(exchanges, width):
    samples, model = judging(exchanges, width)
    templates = [f"{{question}}\n{{answer}}\n{rubric}\n{{instructions}}" for rubric in CRITERIA.values()]
    return scoring(samples, [model_graded_qa(template, model=model) for template in templates])


def three_criteria_at_once(exchanges, width):
    samples, model = judging(exchanges, width)
    return scoring(samples, [combined_judge(model)])
