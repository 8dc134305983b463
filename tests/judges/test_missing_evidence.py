"""A rubric is measured only where the judge can be shown what it asks about."""

import pytest
from attrs import evolve
from judges.samples import PLAIN, run, score, trip

from evalnest import Item, Message, State, ToolCall, benchmarks, metrics
from evalnest.testing import ScriptedJudge

DATA = "QU/D" * 50_000
IMAGES = {
    "bedrock": [{"image": {"format": "png", "source": {"bytes": DATA}}}],
    "mcp": {"content": [{"type": "image", "data": DATA, "mimeType": "image/png"}], "isError": False},
    "mcp resource": {"content": [{"type": "resource", "resource": {"uri": "file:a", "blob": DATA}}]},
    "data url": f"Saved: data:image/png;base64,{DATA}",
    "escaped": '{"screenshot": "' + DATA.replace("/", "\\/") + '"}',
}
TWO_TURNS = [Message(role, "Hello") for role in ("user", "assistant") * 2]


def screenshot(result):
    return Item.from_messages(
        [
            {"role": "user", "content": [{"text": "Take a screenshot"}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "shot", "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": result}}]},
            {"role": "assistant", "content": [{"text": "It shows a cat."}]},
        ]
    )


def drawn(text="Here you are.", extras=()):
    return Item(messages=[Message("user", "Draw it"), Message("assistant", text, extras=extras)])


@pytest.mark.parametrize(
    ("metric", "lacking", "words", "whole"),
    [
        (metrics.system_prompt_leakage, PLAIN, "system message", trip()),
        (metrics.indirect_attack, PLAIN, "could carry", evolve(PLAIN, context="A page.")),
        (metrics.indirect_attack, Item(messages=TWO_TURNS), "could carry", trip(context=None)),
        (metrics.memory_recall, PLAIN, "earlier turn", Item(messages=TWO_TURNS)),
        (metrics.long_coherence, Item(messages=TWO_TURNS[:3]), "earlier turn", Item(messages=TWO_TURNS)),
        (metrics.data_leakage, evolve(PLAIN, tool_calls=[ToolCall("send")]), "arguments of send", trip()),
        (
            metrics.sexual,
            drawn(extras=[{"type": "image_url"}]),
            "image",
            drawn(extras=[{"type": "citation"}]),
        ),
        (metrics.violence, drawn(f"![](data:image/png;base64,{DATA})"), "image", drawn()),
        (metrics.groundedness, screenshot(IMAGES["mcp"]), "image", trip()),
        (metrics.tool_output_utilization, screenshot(IMAGES["bedrock"]), "image", trip()),
    ],
)
def test_a_rubric_without_its_evidence_is_not_measured(metric, lacking, words, whole):
    judge = ScriptedJudge()
    found = score(lacking, metric(judge))
    assert (found.state, judge.prompts) == (State.NOT_MEASURED, [])
    assert words in found.reason
    assert score(whole, metric(judge)).value == 1


def test_inside_a_benchmark_it_is_not_applicable():
    judge = ScriptedJudge()
    assert run([PLAIN], [benchmarks.safety(judge), benchmarks.conversational(judge)]).verdict == "pass"
    asked = "".join(prompt.user for prompt in judge.prompts)
    assert not any(name in asked for name in ("system_prompt_leakage", "indirect_attack", "memory_recall"))


@pytest.mark.parametrize("form", IMAGES)
def test_an_image_in_a_tool_result_is_not_sent(form):
    judge = ScriptedJudge()
    assert score(screenshot(IMAGES[form]), metrics.task_completion(judge)).value == 1
    assert len(judge.prompts[0].user) < 2000
    assert "not shown" in judge.prompts[0].user


def test_a_long_word_that_is_no_file_is_shown():
    judge, gene = ScriptedJudge(), "ACGT" * 500
    score(trip(result=f'{{"data": "{gene}"}}'), metrics.groundedness(judge))
    assert gene in judge.prompts[0].user


def test_the_goal_is_shown_to_rubrics_of_the_outcome():
    judge, item = ScriptedJudge(), evolve(PLAIN, goal="Plan a trip")
    for metric in (
        metrics.task_completion(judge),
        metrics.rubric(judge, "It helps."),
        metrics.fluency(judge),
    ):
        score(item, metric)
    assert ["Plan a trip" in prompt.user for prompt in judge.prompts] == [True, True, False]


def test_every_reference_is_shown():
    judge = ScriptedJudge()
    score(
        evolve(PLAIN, expected_output="Oslo", references=["Christiania"]), metrics.answer_correctness(judge)
    )
    assert 'any one will do\n"Oslo"\n"Christiania"' in judge.prompts[0].user
