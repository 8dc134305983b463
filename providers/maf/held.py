"""The agents that a workflow's executor may run. No event names those of a custom executor."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import agent_framework as maf


def agents_of(executor: maf.Executor) -> list[Any]:
    if isinstance(executor, maf.AgentExecutor):
        return [executor.agent]
    found = (each for each in _within_reach(executor) if isinstance(each, maf.AgentMiddlewareLayer))
    return list({id(agent): agent for agent in found}.values())


def may_make_agents(executor: maf.Executor) -> bool:
    """An agent that is made while the executor runs cannot be watched."""
    return any(each is maf.Agent or isinstance(each, maf.BaseChatClient) for each in _within_reach(executor))


def _within_reach(executor: maf.Executor) -> Iterator[Any]:
    """Its attributes, and what its code names. MAF's own orchestrators only choose the next speaker."""
    own = [kind for kind in type(executor).mro()[:-1] if not kind.__module__.startswith("agent_framework")]
    if not own and not isinstance(executor, maf.FunctionExecutor):
        return
    for value in [*vars(executor).values(), *[each for kind in own for each in vars(kind).values()]]:
        named = [value]
        if inspect.isfunction(value):
            with suppress(ValueError):  # a variable with no value yet
                variables = inspect.getclosurevars(inspect.unwrap(value))
                named = [*variables.nonlocals.values(), *variables.globals.values()]
        for each in named:
            yield from (
                each.values() if type(each) is dict else each if type(each) in (list, tuple) else [each]
            )
