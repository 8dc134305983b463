"""What a model request costs, from the price list bundled with genai-prices. Nothing is fetched."""

import functools
import re
import time
from typing import Any, NamedTuple

Tiers = tuple[tuple[int, float], ...]
"""Dollars per token, for requests with more input tokens than each start. The highest start comes first."""


class _Rates(NamedTuple):
    input: Tiers
    cached: Tiers
    output: Tiers
    request: float


def cost_of(
    model: str | None,
    input_tokens: int | None,
    output_tokens: int | None,
    *,
    cached_tokens: int = 0,
    url: str | None = None,
) -> float | None:
    """One request's list price in US dollars, or None if the model or a count is unknown.

    `input_tokens` includes `cached_tokens`. Where `url` is a known provider's, only that provider's price
    counts. The first call loads the price list, which blocks for most of a second.
    """
    if not model or input_tokens is None or output_tokens is None or min(input_tokens, output_tokens) < 0:
        return None
    # Some prices depend on the date or the time of day, so rates are kept only for the minute.
    rates = _rates(model, url, int(time.time() // 60))
    if rates is None:
        return None
    cached = min(max(cached_tokens, 0), input_tokens)
    return (
        (input_tokens - cached) * _rate(rates.input, input_tokens)
        + cached * _rate(rates.cached, input_tokens)
        + output_tokens * _rate(rates.output, input_tokens)
        + rates.request
    )


def least_cost_of(model: str | None, input_tokens: int | None, output_tokens: int | None) -> float:
    """The least that these tokens can have cost: in short requests, with all the input cached."""
    rates = _rates(model, None, int(time.time() // 60)) if model else None
    if rates is None:
        return 0.0
    return (
        (input_tokens or 0) * _rate(rates.cached, 0)
        + (output_tokens or 0) * _rate(rates.output, 0)
        + rates.request
    )


def _rate(tiers: Tiers, input_tokens: int) -> float:
    for start, price in tiers:
        if input_tokens > start:
            return price
    return 0.0


@functools.lru_cache(maxsize=256)
def _rates(model: str, url: str | None, _minute: int) -> _Rates | None:
    """genai-prices is used only to find the rates, since its own calculation is 100 times slower."""
    provider = _provider_at(url) if url else None
    prices = _find(model, provider)
    if prices is None and (prefixed := re.fullmatch(r"([\w-]+)[:/](.+)", model)):
        prices = _find(prefixed[2], provider or prefixed[1])
    if prices is None or (prices.input_mtok is None and prices.output_mtok is None):
        return None
    cached = prices.input_mtok if prices.cache_read_mtok is None else prices.cache_read_mtok
    request = float(prices.requests_kcount or 0) / 1000
    return _Rates(_tiers(prices.input_mtok), _tiers(cached), _tiers(prices.output_mtok), request)


def _provider_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, url)), None)


def _find(model: str, provider: str | None) -> Any:
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_id=provider).model_price
    except LookupError:
        return None


def _tiers(per_million: Any) -> Tiers:
    steps = [(tier.start, tier.price) for tier in getattr(per_million, "tiers", ())]
    base = getattr(per_million, "base", per_million or 0)
    return tuple((start, float(price) / 1e6) for start, price in reversed([(-1, base), *steps]))
