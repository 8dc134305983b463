import inspect
import pydoc

import pytest

from evalnest import Item, UsageError, evaluate, evaluate_sync, metrics, open_run, open_service


@pytest.mark.parametrize("function", [evaluate, evaluate_sync, open_run])
def test_help_shows_and_explains_every_option_with_its_default(function):
    parameters, text = inspect.signature(function).parameters, pydoc.render_doc(function)
    assert (parameters["concurrency"].default, parameters["timeout"].default) == (8, 600)
    assert all(f"    {name}: " in text for name in parameters)


def test_no_timeout_is_refused_with_the_way_to_say_it():
    with pytest.raises(UsageError, match=r"math\.inf"):
        evaluate_sync(["q"], [metrics.non_empty()], agent=str, timeout=None)


async def test_a_ticket_can_be_awaited_and_not_resolved():
    async with open_service([metrics.non_empty()]) as service:
        ticket = service.submit(Item(response="r"))
        assert not hasattr(ticket, "resolve") and not hasattr(ticket, "fail")
        assert (await ticket).verdict == "pass"
