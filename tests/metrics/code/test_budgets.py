import math

import pytest

from evalnest import Item, Message, Telemetry, ToolCall, ToolOutcome, Usage, metrics
from evalnest.llm.prices import cost_of
from evalnest.model.metric import Branch

OK, ERROR = ToolOutcome.OK, ToolOutcome.ERROR
THRIFTY = Telemetry(latency=1, first_token=0.2, usage=Usage(900, 100), model="gpt-4o-mini")


def scored(metric, item):
    if isinstance(metric, Branch):
        return metric.combine([scored(child, item) for child in metric.children])
    return metric(item)


@pytest.mark.parametrize(
    "build", [metrics.latency, metrics.time_to_first_token, metrics.tokens, metrics.cost]
)
def test_unobserved_is_not_measured(build):
    assert build()(Item(telemetry=THRIFTY)).value == 1
    for telemetry in (None, Telemetry(), Telemetry(usage=Usage(5, None), model="gpt-4o-mini")):
        assert build()(Item(telemetry=telemetry)).state == "not_measured"


def test_any_overrun_fails_and_the_score_falls_to_zero_at_twice_the_budget():
    scores = [metrics.latency(10)(Item(telemetry=Telemetry(latency=took))) for took in (0, 10, 11, 25)]
    assert [(s.value, s.verdict) for s in scores] == [(1, "pass"), (1, "pass"), (0.9, "fail"), (0, "fail")]
    assert metrics.latency()(Item(telemetry=Telemetry(latency=math.nan))).state == "not_measured"


def test_unknown_model_has_no_cost():
    item = Item(telemetry=Telemetry(usage=Usage(900, 100), model="my-own-model"))
    assert metrics.cost()(item).state == "not_measured"
    assert cost_of("my-own-model", 1, 1) is None
    assert cost_of("openai/gpt-4o", 9, 9) == cost_of("openai:gpt-4o", 9, 9) == cost_of("gpt-4o", 9, 9) > 0


def test_cost_agrees_with_the_price_library_for_every_model_that_it_finds():
    from genai_prices import Usage, calc_price
    from genai_prices.data import providers

    compared = 0
    for model in {model.id for provider in providers if provider.model_match for model in provider.models}:
        for sent, cached in ((1000, 0), (300_000, 40_000)):
            if (ours := cost_of(model, sent, 500, cached_tokens=cached)) is not None and "/" not in model:
                usage = Usage(input_tokens=sent, output_tokens=500, cache_read_tokens=cached)
                assert ours == pytest.approx(float(calc_price(usage, model).total_price)), model
                compared += 1
    assert compared > 100


def test_tool_latency_is_the_slowest_tools_mean():
    def score(*durations):
        calls = [ToolCall("quick", duration=0.1), *[ToolCall("slow", duration=d) for d in durations]]
        return metrics.tool_latency(2)(Item(tool_calls=calls))

    assert score(2, 4).value == 0.5
    assert score(1, None).state == "not_measured"
    assert score(5, None).verdict == "fail"


def test_retry_is_a_later_call_of_a_tool_that_failed():
    failed, fine = ToolCall("a", outcome=ERROR), ToolCall("a", outcome=OK)
    assert metrics.retry_rate()(Item(tool_calls=[failed, fine, fine, fine])).value == 0.75
    assert metrics.retry_rate()(Item(messages=[Message("assistant", calls=(failed, fine))])).value == 1
    assert metrics.retry_rate()(Item(tool_calls=[ToolCall("a"), fine])).state == "not_measured"
    assert metrics.tool_error_rate()(Item(tool_calls=[failed, *[fine] * 19])).verdict == "pass"


def test_telemetry_benchmark():
    benchmark = metrics.telemetry()
    assert scored(benchmark, Item(response="Hi", telemetry=THRIFTY)).verdict == "pass"
    assert scored(benchmark, Item(tool_calls=[ToolCall("a", outcome=OK)])).verdict == "inconclusive"
    calls = [ToolCall("a", outcome=OK)] * 8 + [ToolCall("b", outcome=ERROR)]
    assert "vetoed" in scored(benchmark, Item(tool_calls=calls, telemetry=THRIFTY)).reason
    slow = scored(benchmark, Item(telemetry=Telemetry(latency=13, usage=Usage(1, 1, 0.1))))
    assert (slow.verdict, slow.warnings) == ("pass", ("latency failed",))


def test_an_estimated_cost_fails_only_if_caching_could_not_have_kept_it_within_budget():
    item = Item(telemetry=Telemetry(usage=Usage(1_000_000, 0), model="gpt-4o"))  # $2.50, or $1.25 if cached
    assert [metrics.cost(budget)(item).verdict for budget in (3, 2, 1)] == ["pass", "inconclusive", "fail"]
