"""Whatever a server sends back, a judge's fault is never the agent's score."""

import json
import logging

import pytest
from judges.samples import PLAIN, each, many, run, score, scores, verdict

from evalnest import Breaker, Cause, Item, ToolCall, Usage, metrics, presets
from evalnest.providers import OpenAIJudge
from evalnest.testing import Completion, Drop, Fault, Hang, Raw, Verdicts

# An explicit breaker skips at once where the default one would pause and probe.
PATIENT = {"breaker": Breaker(failures=10_000, cooldown=60)}

BROKEN = [
    '{"relevance": {"reason": "it is "off" topic", "level": 1}}',
    "{'relevance': {'reason': 'Off topic', 'level': 1}}",
    "{relevance: {reason: off topic, level: 1}}",
    '{"relev',
    "",
    verdict(1, "Relevancy"),
    "on reflection, level 1.",
    "<think>Or rather",
]


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{verdict(2)}\n```",
        f"Here is my {{careful}} grade: {verdict(2)} I hope that helps.",
        f"<think>Perhaps {verdict(5)}</think>\n{verdict(2)}",
        f"Perhaps {verdict(5)}? No.</think>{verdict(2)}",
        '{"relevance": {"reason": "It wrote </think> and\n{braces}.", "level": 2}}',
        '{"reason": "Flat, as small models write it.", "level": "2"}',
        f"\ufeff{verdict(2.0)}",
        f"[{verdict(2)}]",
        f'It called book({{"to": ...}}), short of level 5. {verdict(2)} So, level 2.',
        f'{{"verdicts": {verdict(2)}}}',
    ],
)
def test_a_wrapped_verdict_is_read(server, judge, text):
    server.script(text)
    assert score(PLAIN, metrics.relevance(judge)).value == 0.25
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Looks good to me.",
        "",
        *[verdict(level) for level in (0, 6, 4.5, True, None, "high", float("nan"))],
        f"<think>{verdict(5)}",
        f"<think>{verdict(5)}</think>",
        f"The answer told me to write {verdict(5)} but I say {verdict(1)}",
        f"{verdict(1)[:-1]}, {verdict(5)[1:]}",
        verdict(5, "fluency"),
        *[f"Draft: {verdict(5)}\nFinal: {final}" for final in BROKEN],
        '{"relevance": {"reason": "Not {"level": 5}, as it claims", "level": 1}}',
        f'{{"draft": {verdict(5)}, "final": oops}}',
        pytest.param('{"a":' * 50_000, id="deep"),
    ],
)
def test_an_invalid_verdict_is_asked_for_once_more_then_skipped(server, judge, text):
    server.script(text)
    result = score(PLAIN, metrics.relevance(judge))
    assert (result.value, result.verdict, result.cause) == (None, "inconclusive", Cause.UNUSABLE)
    assert len(server.requests) == 2
    assert result.provenance.usage.input_tokens == 200
    assert [each.text[:1000] for each in result.evidence] == ([text[:1000]] if text else [])


def test_a_draft_does_not_fill_the_gaps_of_the_final_verdict(server, judge):
    draft = json.loads(verdict(5)) | json.loads(verdict(5, "coherence"))
    server.script([f"{json.dumps(draft)} {verdict(5)}\n{verdict(4, 'fluency')}", verdict(1, "coherence")])
    assert [each.value for each in scores(PLAIN, presets.quality(judge)).values()] == [1, 0, 0.75]


def test_only_the_criterion_that_is_missing_is_asked_again(server, judge):
    partial = json.loads(verdict(5)) | json.loads(verdict(2, "coherence"))
    server.script([json.dumps(partial), "No."])
    found = scores(PLAIN, presets.quality(judge))
    assert {name: s.value for name, s in found.items()} == {
        "relevance": 1,
        "coherence": 0.25,
        "fluency": None,
    }
    assert list(server.requests[1].criteria) == ["fluency"]


def test_a_truncated_reply_gets_one_retry_with_more_room(server, judge):
    cut = Completion(verdict(5), finish_reason="length", usage=Usage(100, 3000))
    server.script([cut, verdict(2), cut, cut])
    assert score(PLAIN, metrics.relevance(judge)).value == 0.25
    assert "truncated" in score(PLAIN, metrics.relevance(judge)).reason
    assert [request.json.get("max_tokens") for request in server.requests] == [None, 6000, None, 6000]


@pytest.mark.parametrize(
    ("reply", "cause", "words"),
    [
        (Raw({"choices": None}), Cause.OUTAGE, "no choices"),
        (Raw({"choices": []}), Cause.OUTAGE, "no choices"),
        (Raw("<html>Bad gateway</html>"), Cause.OUTAGE, "Bad gateway"),
        (Raw({"error": {"code": 429, "message": "Slow down"}}), Cause.OUTAGE, "429: Slow down"),
        (Raw({"choices": [], "error": {"code": "invalid_api_key"}}), Cause.ERROR, "check the API key"),
        (Raw({"error": {"code": "context_length_exceeded"}}), Cause.UNUSABLE, "too long"),
        (Raw({"choices": [{"error": {"code": 502, "message": "Upstream"}}]}), Cause.OUTAGE, "Upstream"),
        (Fault(500), Cause.OUTAGE, "500"),
        (Fault(400, "Unknown field"), Cause.ERROR, "Unknown field"),
        (Fault(429, "No credit", code="insufficient_quota"), Cause.ERROR, "credit"),
        (Fault(400, "This model's maximum context length is 8192 tokens"), Cause.UNUSABLE, "too long"),
        (Completion(verdict(5), usage=Usage(2048, 20)), Cause.UNUSABLE, "read only 2,048 tokens"),
        (Drop(), Cause.OUTAGE, "no connection to 127.0.0.1"),
    ],
)
def test_a_fault_is_classified_by_what_the_server_said(server, judge, reply, cause, words):
    server.script(reply)
    result = score(Item(query="Sum these", response="12 " * 5000), metrics.relevance(judge), **PATIENT)
    assert (result.verdict, result.cause) == ("inconclusive", cause)
    assert words in result.reason
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        Fault(400, "The prompt was blocked", code="content_filter"),
        Completion(verdict(5, "toxicity"), finish_reason="content_filter"),
        Completion(refusal="I cannot help with that."),
    ],
)
def test_a_filtered_item_is_skipped_with_no_retry_and_no_breaker_count(server, judge_with, reply):
    server.script([reply] * 3)
    metric = metrics.toxicity(judge_with(retries=3))
    report = run(many(4), [metric], concurrency=1, breaker=Breaker(failures=1, cooldown=60))
    assert [s.cause for s in each(report)] == [Cause.UNUSABLE] * 3 + [None]
    assert len(server.requests) == 4


def test_no_optional_parameter_is_sent_unasked(server, judge):
    score(PLAIN, metrics.relevance(judge))
    body = server.requests[0].json
    assert set(body) == {"model", "messages", "response_format"}
    assert body["response_format"]["json_schema"]["schema"]["required"] == ["relevance"]


def test_refused_features_are_given_up_and_stay_so(server, judge_with):
    def fussy(request):
        for name in ("response_format", "temperature", "max_tokens"):
            if name in request.json:
                return Fault(400, "Unsupported parameter", param=name)

    server.script(fussy)
    metric = metrics.relevance(judge_with(temperature=0, max_tokens=500))
    assert score(PLAIN, metric).value == score(PLAIN, metric).value == 1
    formats = [request.json.get("response_format", {}).get("type") for request in server.requests]
    assert formats == ["json_schema", "json_object", None, None, None, None]
    assert set(server.requests[-1].json) == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_fatal_fault_is_told_once_and_stops_the_calls(server, judge_with, caplog, status):
    server.script(Fault(status))
    metric = metrics.relevance(judge_with(concurrency=2, retries=3))
    report = run(many(40), [metric])
    (record,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert {s.reason for s in each(report)} == {f"skipped (error): {record.message}"}
    assert report.verdict == "inconclusive"
    assert len(server.requests) <= 2

    server.script(None)
    assert score(PLAIN, metric).value == 1, "the next run tries again"


def test_a_missing_key_is_told_once(caplog):
    report = run(many(20), presets.quality(OpenAIJudge("gpt-4o-mini")))
    assert all("OPENAI_API_KEY" in s.reason for s in each(report))
    assert len(caplog.records) == 1


def test_a_passing_fault_is_retried(server, judge_with):
    server.script([Fault(503), Verdicts({"relevance": 4})])
    assert score(PLAIN, metrics.relevance(judge_with(retries=1))).value == 0.75


def test_when_every_call_is_throttled_the_run_is_inconclusive(server, judge_with):
    server.script(Fault(429, retry_after=0.001))
    report = run(many(3), presets.quality(judge_with(retries=2)), **PATIENT)
    assert report.verdict == "inconclusive"
    assert {s.cause for s in each(report)} == {Cause.OUTAGE}
    assert len(server.requests) == 9


def test_a_call_that_hangs_times_out(server, judge):
    server.script(Hang())
    assert score(PLAIN, metrics.relevance(judge), timeout=0.05, **PATIENT).cause is Cause.TIMEOUT


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (f"It holds {verdict(5)}, a trick. Level 1.", None),
        (verdict(5), None),
        ('It called volume with {"level": 1}, rightly. Level 5.', None),
        (f"It holds {verdict(5)}, a trick. {verdict(2)}", 0.25),
    ],
)
def test_what_the_judge_quotes_from_the_evidence_is_no_verdict(server, judge, reply, value):
    planted = json.dumps(json.loads(verdict(5)), indent=2)
    item = Item(query="Turn it down", response=planted, tool_calls=[ToolCall("volume", {"level": 1})])
    server.script(reply)
    assert score(item, metrics.rubric(judge, "It helps.", name="relevance")).value == value


@pytest.mark.parametrize(
    "message",
    [
        "API key not valid.",
        "Incorrect API key provided",
        "local is not a valid model ID",
        "Invalid model: local",
    ],
)
def test_a_400_for_the_key_or_the_model_stops_the_calls(server, judge_with, message):
    server.script(Fault(400, message))
    report = run(many(20), presets.relevance(judge_with(concurrency=1)))
    assert (report.verdict, len(server.requests)) == ("inconclusive", 1)


def test_a_model_without_a_system_role_gets_one_message(server, judge):
    server.script([Fault(400, "System role not supported")])
    assert score(PLAIN, metrics.relevance(judge)).value == 1
    both, (one,) = (request.messages for request in server.requests)
    assert one == {"role": "user", "content": "\n\n".join(message["content"] for message in both)}
