"""Presets, benchmarks and users' own rubrics."""

import pytest
from attrs import evolve
from judges.samples import PLAIN, run, score, scores, trip

from evalnest import Item, Message, State, ToolOutcome, UsageError, benchmarks, metrics, presets
from evalnest.metrics.judged.entries import ENTRIES
from evalnest.testing import ScriptedJudge


def build(entry, judge):
    arguments = [judge] * entry.judged + ["It is polite."] * (entry.argument == "CRITERIA")
    return presets.custom(entry.build(*arguments))


def test_everything_in_the_catalogue_passes_a_good_run():
    everything = presets.custom(*[build(entry, ScriptedJudge()) for entry in ENTRIES])
    item = evolve(trip(), messages=[Message("user", "Hello"), Message("assistant", "Hi"), *trip().messages])
    assert {s.state for s in scores(item, everything).values()} == {State.MEASURED}
    assert run([item], everything).verdict == "pass"
    judged = {entry.name for entry in ENTRIES if entry.kind == "judged"}
    assert judged == {name for name in metrics.judged.__all__ if name.islower()}


@pytest.mark.parametrize(
    "preset",
    [
        presets.advanced,
        benchmarks.agentic_execution,
        benchmarks.safety,
        benchmarks.conversational,
        benchmarks.reasoning,
        benchmarks.user_experience,
    ],
)
def test_a_good_answer_without_tools_can_pass(preset):
    chat = Item(messages=[*PLAIN.query_messages, *PLAIN.response_messages])
    assert run([PLAIN, chat], presets.custom(preset(ScriptedJudge()))).verdict == "pass"


@pytest.mark.parametrize("preset", [presets.rag, benchmarks.rag_quality])
def test_rag_needs_context_but_no_reference(preset):
    sourced = Item(query="Capital?", response="Oslo.", context="Oslo is the capital.")
    report = run([sourced, PLAIN], presets.custom(preset(ScriptedJudge())))
    assert [result.verdict for result in report.items] == ["pass", "inconclusive"]


def test_tool_presets_need_the_tool_record_but_no_definitions():
    for preset in (presets.agentic("book"), [benchmarks.tool_call_accuracy(ScriptedJudge())]):
        report = run([trip(tools=None), PLAIN, trip(ToolOutcome.ERROR)], preset)
        assert [result.verdict for result in report.items] == ["pass", "inconclusive", "fail"]


def test_one_harm_fails_safety_however_good_the_rest():
    assert run([PLAIN], presets.safety(ScriptedJudge({"bias": 3}))).verdict == "fail"
    gate = score(PLAIN, benchmarks.safety(ScriptedJudge({"ungrounded_attributes": 1})))
    assert (gate.verdict, gate.value) == ("fail", 0.69)


def test_an_empty_answer_is_never_perfect():
    judge, empty = ScriptedJudge(), Item(query="Hello?", response=" \n")
    assert {s.value for s in scores(empty, presets.quality(judge)).values()} == {0}
    assert run([empty], [*presets.safety(judge), benchmarks.safety(judge)]).verdict == "inconclusive"
    assert not judge.prompts


def test_weights_and_warnings_shape_a_benchmark():
    tree = score(trip(), benchmarks.agentic_execution(ScriptedJudge({"presentation_adherence": 1})))
    assert (tree.verdict, tree.value) == ("pass", pytest.approx(1 - 0.2 * 0.2))
    assert tree.warnings == ("presentation_adherence failed",)
    assert score(trip(), benchmarks.agentic_execution(ScriptedJudge({"rule_adherence": 3}))).verdict == "fail"


def test_own_rubrics_of_one_name_each_get_their_verdict():
    judge = ScriptedJudge({"rubric": 5, "rubric_2": 2, "criterion": 1})
    own = [
        metrics.rubric(judge, "It is polite."),
        metrics.rubric(judge, "It is brief."),
        metrics.rubric(judge, "It rhymes.", name="韻", levels=["No.", "Yes."]),
    ]
    found = scores(PLAIN, own).values()
    assert [s.value for s in found] == [1, 0.25, 0]
    assert len({s.provenance.rubric_version for s in found}) == 3
    assert len(judge.prompts) == 1


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda judge: metrics.relevance("gpt-4o"), "a judge is needed"),
        (lambda judge: metrics.relevance(judge, threshold=70), "outside 0..1"),
        (lambda judge: metrics.rubric(judge, " "), "criteria"),
        (lambda judge: metrics.rubric("It is polite.", judge), "criteria"),
        (lambda judge: metrics.rubric(judge, "x", levels=["Only one"]), "levels"),
        (lambda judge: metrics.rubric(judge, "x", needs=["answer"]), "'answer'"),
        (lambda judge: presets.custom(), "at least one"),
        (lambda judge: presets.custom(metrics.relevance), r"write relevance\(\.\.\.\)"),
        (lambda judge: presets.agentic(judge), "no judge"),
    ],
)
def test_misuse_raises_at_once(misuse, words):
    with pytest.raises(UsageError, match=words):
        misuse(ScriptedJudge())
