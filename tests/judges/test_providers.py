"""Replies in the forms that providers really send, rebuilt from their docs and public reports."""

import itertools
import time

import pytest
from judges.samples import PLAIN, each, many, run, score, verdict
from openai import OpenAI

from evalnest import Cause, Source, metrics, open_service
from evalnest.llm.prices import cost_of
from evalnest.providers import OpenAIJudge
from evalnest.testing import Drop, Fault, Hang, Raw


def completion(usage=None, finish="stop", **fields):
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": verdict(5)}}
    return Raw({"choices": [choice], "usage": usage, **fields})


def tokens(read, written, total=None, **fields):
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": total, **fields}


def groq(generation, message="Failed to generate JSON. Please adjust your prompt."):
    error = {"message": message, "code": "json_validate_failed", "failed_generation": generation}
    return Raw({"error": error}, status=400)


def test_thinking_that_is_only_in_the_total_is_billed_and_capped(server, judge_with):
    server.script(completion(tokens(400, 60, 1660)))
    judge, call = judge_with("gemini-2.5-pro", max_cost=0.05), cost_of("gemini-2.5-pro", 400, 1260)
    report = run(many(50), [metrics.relevance(judge)])
    assert {s.provenance.usage.output_tokens for s in each(report) if s.value} == {1260}
    assert judge.spent == pytest.approx(len(server.requests) * call)
    assert judge.spent < 0.05 + call


@pytest.mark.parametrize(
    "billed",
    [
        {"cost": 0.25},
        {"cost": {"total_cost": 0.25}},
        {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
    ],
)
def test_the_cost_that_a_server_reports_is_the_cost(server, judge_with, billed):
    server.script(completion(tokens(400, 60, 460, **billed)))
    judge = judge_with("gpt-4o-mini")
    assert score(PLAIN, metrics.relevance(judge)).provenance.usage.cost == judge.spent == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("provider", "url", "model"),
    [
        ("groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("cerebras", "https://api.cerebras.ai/v1", "gpt-oss-120b"),
        ("openrouter", "https://openrouter.ai/api/v1", "openai/gpt-oss-120b"),
    ],
)
def test_a_model_has_the_price_of_the_provider_that_serves_it(provider, url, model):
    from genai_prices import Usage, calc_price

    listed = calc_price(Usage(input_tokens=9000, output_tokens=500), model, provider_id=provider)
    assert OpenAIJudge(model, base_url=url).cost(model, 9000, 500) == pytest.approx(float(listed.total_price))


def test_no_other_providers_price_stands_in():
    assert cost_of("gpt-4o", 9, 9, url="https://api.cerebras.ai/v1") is None
    assert cost_of("gpt-4o", 9, 9, url="https://gateway.test/v1") == cost_of("gpt-4o", 9, 9) > 0


def test_a_delay_in_the_body_is_waited_out(server, judge_with):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.7s"}]
    server.script([Raw([{"error": {"code": 429, "message": "Quota", "details": details}}], status=429)])
    assert score(PLAIN, metrics.relevance(judge_with(retries=1))).value == 1
    assert server.requests[1].time - server.requests[0].time >= 0.7


def test_a_rate_limit_that_lets_calls_through_loses_none(server, judge_with):
    count = itertools.count()
    server.script(lambda _: Fault(429, retry_after=0.001) if next(count) % 2 else None)
    assert run(many(30), [metrics.relevance(judge_with(concurrency=1, retries=3))]).verdict == "pass"


@pytest.mark.parametrize(
    ("reply", "cause", "words"),
    [
        (completion(finish="content_filter: PROHIBITED_CONTENT"), Cause.UNUSABLE, "content filter"),
        (completion(finish="refusal"), Cause.UNUSABLE, "content filter"),
        (completion(finish="MAX_TOKENS"), Cause.UNUSABLE, "truncated"),
        (completion(finish="insufficient_system_resource"), Cause.OUTAGE, "broke off"),
        (completion(tokens(4096, 9), system_fingerprint="fp_ollama"), Cause.UNUSABLE, "read only 4,096"),
        (
            Fault(400, "input length and `max_tokens` exceed context limit: 9 + 8 > 16"),
            Cause.UNUSABLE,
            "long",
        ),
        (Raw({"detail": [{"msg": "Bad", "input": "flagged"}]}, status=422), Cause.ERROR, "Bad"),
    ],
)
def test_an_unfinished_reply_is_no_verdict(server, judge, reply, cause, words):
    server.script([reply, reply])
    with open_service([metrics.relevance(judge)]) as service:
        (found,) = service.submit(PLAIN).result_sync().scores.values()
    assert found.cause is cause and words in found.reason


@pytest.mark.parametrize(
    "reply",
    [
        groq('{"relevance": {"reason": "It gives the temperature, "4 C"", "level": 1}}'),
        groq('{"relevance": {"reason": "The agent flagged "it" as too long'),
        groq("{}", "Generated JSON does not match the expected schema."),
    ],
)
def test_a_reply_that_groq_refused_is_asked_for_again_with_the_same_settings(server, judge_with, reply):
    server.script([reply])
    assert score(PLAIN, metrics.relevance(judge_with(temperature=0))).value == 1
    sent = [(each.json["temperature"], each.json["response_format"]["type"]) for each in server.requests]
    assert sent == [(0, "json_schema")] * 2


@pytest.mark.parametrize(
    "reply",
    [
        groq("max completion tokens reached before generating a valid document"),
        Fault(400, "Could not finish the message because max_tokens or model output limit was reached."),
    ],
)
def test_a_400_for_the_token_limit_gets_more_room_and_counts_against_the_cap(server, judge_with, reply):
    server.script([reply])
    judge = judge_with(max_tokens=200, prices=(0, 1e6), max_cost=1e6)
    assert score(PLAIN, metrics.relevance(judge)).value == 1
    assert ([request.json["max_tokens"] for request in server.requests], judge.spent) == ([200, 4096], 220)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 32768. This model supports at most 8192 completion tokens",
        "max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_tokens` must be less than or equal to `8192`",
    ],
)
def test_a_token_limit_above_the_models_is_lowered_to_it(server, judge_with, message):
    server.script([Fault(400, message)])
    assert run(many(2), [metrics.relevance(judge_with(max_tokens=32768, concurrency=1))]).verdict == "pass"
    assert [request.json["max_tokens"] for request in server.requests] == [32768, 8192, 8192]


@pytest.mark.parametrize(
    ("reply", "most"),
    [
        (Fault(400, "Your credit balance is too low to access the Anthropic API."), 1),
        (Fault(402, "Insufficient Balance"), 1),
        (Fault(400, "Model Not Exist"), 1),
        (Fault(400, "max_tokens is too large: 9. This model supports at most 8 completion tokens"), 1),
        (Fault(400, "The operation does not work with this model", code="OperationNotSupported"), 1),
        (Fault(400, "Model o3-mini is enabled only for api versions 2024-12-01-preview and later"), 1),
        (Fault(400, "An error that nobody has seen before"), 33),
    ],
)
def test_doomed_requests_are_not_sent(server, judge_with, reply, most):
    server.script(reply)
    report = run(many(100), [metrics.relevance(judge_with(concurrency=1))])
    assert {found.cause for found in each(report)} == {Cause.ERROR}
    assert len(server.requests) <= most


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("evalnest.llm.client.FIRST_BACKOFF", 0.001)


@pytest.mark.parametrize("status", [401, 404])
def test_a_stray_denial_after_good_answers_loses_nothing(server, judge_with, quick_retries, status):
    server.script([None] * 5 + [Fault(status)])
    assert run(many(20), [metrics.relevance(judge_with(concurrency=1))]).verdict == "pass"


def test_a_key_that_is_revoked_during_a_run_stops_the_calls(server, judge_with, quick_retries):
    server.script([None] * 5 + [Fault(401)] * 1000)
    report = run(many(200), [metrics.relevance(judge_with(concurrency=2))], concurrency=4)
    assert report.summary()["passed"] == 5 and len(server.requests) < 20


def test_a_source_whose_calls_hang_leaves_slots_for_another(server, judge_with):
    server.script(lambda request: Hang() if "fluency" in request.criteria else None)
    good = Source("good", [metrics.relevance(judge_with(concurrency=4))])
    hung = Source("hung", [metrics.fluency(judge_with(concurrency=4))], timeout=600)
    with open_service([hung, good], drain=0) as service:
        for item in many(30):
            service.submit(item)
        deadline = time.monotonic() + 20
        while service.statistics().sources["good"].scored < 30:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert server.peak <= 4


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [
        (Fault(429, retry_after=0.01), None, 3),
        (Fault(529), None, 3),
        (Drop(), None, 3),
        (Fault(401), Cause.ERROR, 1),
        (Fault(429, code="insufficient_quota"), Cause.ERROR, 1),
        (Fault(400, code="context_length_exceeded"), Cause.UNUSABLE, 2),
    ],
)
def test_an_sdks_error_in_a_function_is_read_like_the_reply(server, quick_retries, fault, cause, requests):
    def ask(prompt):
        return client.chat.completions.create(model="m", messages=prompt.messages).choices[0].message.content

    server.script([fault])
    with OpenAI(base_url=server.url, api_key="unused", max_retries=0) as client:
        report = run(many(2), [metrics.relevance(metrics.FunctionJudge("m", ask))], concurrency=1)
    assert (each(report)[0].cause, len(server.requests)) == (cause, requests)
