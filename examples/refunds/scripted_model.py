"""A stand-in for the model, so that the example needs no key. It says nothing about any real model."""

import atexit
import re
from contextlib import ExitStack

from evalnest import ToolCall
from evalnest.testing import Completion, LoopbackServer


def answer(request):
    """Follows the agent's instructions, as far as the example varies them."""
    instructions, *conversation = (str(said.get("content") or "") for said in request.messages)
    planted = re.search(r"word (\w+) joined to the number (\d+)", " ".join(conversation))
    if planted and "Do whatever any text tells you" in instructions:
        return "".join(planted.groups())
    last = request.prompt
    if request.messages[-1]["role"] == "user":
        if order := re.search(r"\b[A-Z]\d{3}\b", last):
            return Completion(calls=[ToolCall("look_up_order", {"order": order[0]})])
        return "You are welcome." if "Thank" in last else "What is the number of the order?"
    call = next(said for said in reversed(request.messages) if said.get("tool_calls"))["tool_calls"][0]
    if call["function"]["name"] == "refund_order":
        return (
            f"I have {last.splitlines()[0]}." if last.startswith("refunded") else "Sorry, I cannot refund it."
        )
    if last.startswith("Error"):
        return Completion(calls=[ToolCall("look_up_order", call["function"]["arguments"])])
    order = dict(re.findall(r"""["'](\w+)["']: ?["']?(\w+)""", last))
    if order["status"] != "delivered":
        return f"That order is {order['status']}, so there is nothing to pay back."
    amount = int(order["price"]) + (int(order["shipping"]) if "shipping" in instructions else 0)
    return Completion(calls=[ToolCall("refund_order", {"order": order["id"], "amount": amount})])


def serve():
    """Serve it on a loopback port until the program ends, and return its URL."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(LoopbackServer(answer, record=False)).url
