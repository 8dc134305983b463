"""A shard's part of a judge's spend cap. The whole budget stays in the caller's process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalnest.kernel import WorkerLost
from evalnest.llm.budget import CostBudget
from evalnest.llm.judge import Judge


@asynccontextmanager
async def reserve_part(judge: Judge, size: int, unit: str, *, margin: int) -> AsyncIterator[CostBudget]:
    """Reserve `margin` times the expected cost of `size` units. Charge what they cost before leaving.

    If the worker is lost, they count as spent.
    """
    if judge.max_cost is None:
        yield CostBudget()
        return
    amount = await judge.budget.reserve(margin * size, unit) if size else None
    try:
        yield CostBudget(amount or 0.0)
    except WorkerLost:
        judge.budget.write_off(size, unit)
        raise
    finally:
        if amount is not None:
            judge.budget.release(amount)
