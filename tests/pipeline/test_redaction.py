import json
import logging
import random
import re

import attrs
import pytest

from evalnest import (
    Case,
    Evidence,
    ExpectedCall,
    Item,
    Message,
    Score,
    Source,
    Step,
    Telemetry,
    ToolCall,
    ToolDefinition,
    Workflow,
    evaluate_sync,
    load_report,
    map_text,
    metrics,
    open_service,
    redact_text,
    stored_items,
)
from evalnest.testing import ScriptedJudge

CARD, OTHER_CARD = "4111111111111111", "4000000000000002"
MARKER = CARD[:12]  # A part is a leak too, but a shorter one may turn up in a hash or a time.


def hide(text):
    return re.sub(r"\d{16}", "[card]", text)


both_hooks = pytest.mark.parametrize(
    "hook", [redact_text(hide), lambda item: map_text(item, hide)], ids=["text", "item"]
)
WRONG_CARD = Item(
    query="Pay",
    response=f"Charged {OTHER_CARD}",
    tool_calls=[ToolCall("pay", {"card": OTHER_CARD}, result="ok")],
    expected_calls=[ExpectedCall("pay", {"card": CARD})],
)


def says_no_card(item):
    return not re.search(r"\d{16}", item.response), f"it said {item.response}"


@both_hooks
def test_checks_score_the_original_and_a_function_gets_it_only_if_it_asks(hook, tmp_path):
    asking = metrics.function(says_no_card, name="asking", original=True)
    checks = [metrics.tool_calls_match(), metrics.tool_called("pay"), says_no_card, asking]
    (result,) = evaluate_sync([WRONG_CARD], checks, redact=hook, journal=tmp_path).items
    assert [score.verdict for score in result.scores.values()] == ["fail", "pass", "pass", "fail"]
    assert OTHER_CARD[:12] not in repr(result) and MARKER not in repr(result)
    assert {"response", "expected_calls"} <= {*result.item.redacted}

    (again,) = evaluate_sync(stored_items(tmp_path), checks).items
    assert (
        again.scores["local:tool_calls_match"].state == again.scores["local:asking"].state == "not_measured"
    )


@both_hooks
def test_a_resume_still_scores_the_original_of_a_recorded_run(hook, tmp_path):
    options = {"redact": hook, "journal": tmp_path, "resume": True}
    evaluate_sync([WRONG_CARD], [metrics.contains("Charged")], **options)
    assert evaluate_sync([WRONG_CARD], [metrics.contains(OTHER_CARD[:6])], **options).verdict == "pass"


def test_ids_that_redact_alike_stay_apart():
    cases = [Case("q", id=CARD), Case("q", id=OTHER_CARD)]
    report = evaluate_sync(cases, [metrics.non_empty()], agent=str, repetitions=2, redact=redact_text(hide))
    assert (len({result.id for result in report.items}), len(report.cases)) == (4, 2)


def planted(dice):
    """An item with the marker in every text, at offsets where a clipped quotation would cut it in two."""

    def text():
        return "word " * dice.randrange(40) + "x" * dice.randrange(5) + f" {CARD} end"

    name = f"tool_{CARD}"
    call = ToolCall(
        name, {text(): [text(), int(CARD)]}, id=text(), result=f"Error: {text()}", outcome="error"
    )
    said = [
        Message(
            "assistant", text(), calls=(call,), author=text(), reasoning=text(), extras=({"url": text()},)
        ),
        Message("tool", call.result, call_id=call.id, author=name),
        Message("assistant", text()),
    ]
    steps = [Step(text(), text(), said, error=text(), finished=dice.random() < 0.5) for _ in range(2)]
    return Item(
        id=text(),
        case=text(),
        messages=[Message("system", text()), Message("user", text()), *said],
        context=[text(), text()],
        expected_output=text(),
        references=[text()],
        expected_calls=[ExpectedCall(name, {"a": text(), "b": metrics.match.pattern(CARD)})],
        tools=[ToolDefinition(name, text(), {"type": "object", "required": [text()]})],
        tags=[text()],
        metadata={text(): {"deep": [text(), int(CARD)]}},
        goal=text(),
        state={"a": text()},
        expected_state={"a": text()},
        telemetry=Telemetry(model=text(), trace_id=text()),
        workflow=dice.choice([None, Workflow(steps, [(steps[0].executor, steps[1].executor)])]),
        error=dice.choice([None, text()]),
    )


def leaky_sources(prompts):
    def raises(item):
        raise ConnectionError(f"GET /score?key={CARD}")

    def quotes(item):
        return Score(0.0, item.response, evidence=[Evidence(item.query, item.response)])

    class Hosted:
        def evaluate(self, items):
            prompts.append(repr(items))
            raise ValueError(CARD)

    def sample(item):
        raise KeyError(CARD)

    judge = ScriptedJudge(lambda prompt: prompts.append(prompt.user) or {"relevance": 1})
    checks = [metrics.tool_calls_match(), metrics.tool_success(), metrics.tool_arguments(), metrics.equals()]
    return [
        Source("checks", checks),
        Source(
            "own",
            [raises, quotes, metrics.function(quotes, name="original", original=True), lambda item: CARD],
        ),
        Source("hosted", Hosted()),
        Source("judged", metrics.relevance(judge)),
        Source("sampled", metrics.non_empty(), sample=sample),
    ]


@both_hooks
@pytest.mark.parametrize("live", [False, True], ids=["batch", "service"])
def test_a_marker_in_every_text_and_exception_reaches_no_output(hook, live, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    dice, outputs = random.Random(0), []
    items = [planted(dice) for _ in range(12)]

    def sink(event):
        outputs.extend([event.to_json(), repr(attrs.astuple(event, recurse=False))])
        raise RuntimeError(CARD)

    options = {"redact": hook, "journal": tmp_path, "sinks": [sink]}
    if live:
        with open_service(leaky_sources(outputs), **options) as service:
            tickets = [service.submit(item) for item in items]
        outputs += [repr(service.statistics()), *[repr(ticket.result_sync()) for ticket in tickets]]
    else:
        outputs.append(repr(evaluate_sync(items, leaky_sources(outputs), **options).items))
    report = load_report(tmp_path)
    assert report.overall.failed == 12
    for suffix in ("html", "json", "xml", "csv", "md"):
        report.write(tmp_path / f"report.{suffix}")
    outputs += [
        caplog.text,
        *[file.read_bytes().decode("latin-1") for file in tmp_path.rglob("*") if file.is_file()],
    ]
    assert not [text[max(text.find(MARKER) - 150, 0) :][:200] for text in outputs if MARKER in text]


@both_hooks
def test_an_agents_exception_and_its_cases_id_are_redacted_in_events(hook):
    events = []

    def agent(query):
        raise ValueError(CARD)

    evaluate_sync(
        [Case(CARD, id=CARD)], [metrics.non_empty()], agent=agent, redact=hook, sinks=[events.append]
    )
    assert [event.type for event in events][:2] == ["item_started", "agent_finished"]
    assert MARKER not in repr([attrs.astuple(event, recurse=False) for event in events])


@pytest.mark.parametrize("is_rule", [True, False])
def test_parts_that_a_function_names_after_the_original_are_redacted(is_rule):
    def hide(text):
        return text.replace("4242", "[card]")

    def cards(item):
        parts, evidence = [Score(0, name=item.response)], [Evidence("found", kind=item.response)]
        return Score(0, children=parts, evidence=evidence)

    hook = redact_text(hide) if is_rule else lambda item: map_text(item, hide)
    report = evaluate_sync(
        [Item(response="card 4242")], [metrics.function(cards, original=True)], redact=hook
    )
    assert report.verdict == "fail"
    assert "card 4242" not in repr(report.items[0].scores)


@pytest.mark.parametrize("written", [json.dumps, lambda data: json.dumps({"body": json.dumps(data)}), repr])
def test_an_escape_hides_no_secret_from_a_pattern(written):
    rule = redact_text(lambda text: re.sub(r"\b\d{3}-\d{4}\b|José", "#", text))
    result = written({"name": "José", "note": "SSN:\n123-4567"})
    stored = repr(rule(Item(response=result, tool_calls=[ToolCall("crm", {}, result=result)])))
    assert "4567" not in stored and "Jos" not in stored and "SSN" in stored


@pytest.mark.parametrize(("address", "verdict"), [("ann@corp.com", "pass"), ("bob@else.com", "inconclusive")])
def test_a_judge_passes_no_answer_that_only_looks_right_once_redacted(address, verdict):
    rule = redact_text(lambda text: re.sub(r"\S+@\S+", "[email]", text))
    item = Item(query="Who?", response=f"Write to {address}", expected_output="Write to ann@corp.com")
    assert (
        evaluate_sync([item], [metrics.answer_correctness(ScriptedJudge())], redact=rule).verdict == verdict
    )


def test_a_rule_changes_only_secrets_and_each_once():
    hide = redact_text(lambda text: re.sub(r"\b\d{3}-\d{4}\b", "#", text))
    assert hide.change(r"C:\new\reports \n123-4567") == r"C:\new\reports \n#"
    spanning = redact_text(lambda text: re.sub(r"Password:\s+\w+", "#", text))
    assert spanning.change(repr("Password:\nhunter2")) == "'#'"
    rename = redact_text(lambda text: re.sub(r"\w+@", lambda found: f"u{len(found[0])}@", text))
    assert rename.change(json.dumps("To\n annabel@x.com")) == json.dumps("To\n u8@x.com")
