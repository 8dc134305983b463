"""`LocalEvaluator.evaluate` with `keyword_check`, `tool_called_check` and a plain check for tool errors.
Users' functions are plain checks too, which skips the argument matching of `@evaluator`. It has no timeouts,
no isolation, no journal and no judge of its own."""

import asyncio

from agent_framework import (
    CheckResult,
    Content,
    EvalItem,
    LocalEvaluator,
    Message,
    keyword_check,
    tool_called_check,
)

from contenders import as_async


def message(said):
    if said["role"] == "tool":
        return Message("tool", [Content.from_function_result(said["tool_call_id"], result=said["content"])])
    calls = [
        Content.from_function_call(call["id"], **call["function"]) for call in said.get("tool_calls", ())
    ]
    return Message(said["role"], calls or [said["content"]])


def contents(item, kind):
    return (content for said in item.conversation for content in said.contents if content.type == kind)


def says_booked(item):
    return CheckResult("booked" in item.response, "", "says_booked")


def books(item):
    return CheckResult(
        any(call.name == "book_flight" for call in contents(item, "function_call")), "", "books"
    )


def succeeds(item):
    failed = any(answer.result.startswith("Error") for answer in contents(item, "function_result"))
    return CheckResult(not failed, "", "succeeds")


def scoring(conversations, checks):
    items = [EvalItem([*map(message, messages)]) for messages in conversations]

    async def run():
        return (await LocalEvaluator(*checks).evaluate(items)).passed

    return lambda: asyncio.run(run())


def checks(conversations):
    return scoring(conversations, [keyword_check("booked"), tool_called_check("book_flight"), succeeds])


def sync_functions(conversations):
    return scoring(conversations, [says_booked, books, succeeds])


def async_functions(conversations):
    return scoring(conversations, [*map(as_async, [says_booked, books, succeeds])])
