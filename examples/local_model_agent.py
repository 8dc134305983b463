"""Run and score evalnest's own tool-calling agent against any OpenAI-compatible server, such as llama.cpp.

    python examples/local_model_agent.py http://127.0.0.1:8080/v1 [--model NAME]

Without a URL, a scripted stand-in on a loopback server plays the model, and the scores say nothing about any
real one. The report goes to runs/local-model.html.
"""

import argparse
from contextlib import ExitStack

import evalnest
from evalnest import Case, ExpectedCall, ToolCall, metrics
from evalnest.providers import ToolAgent
from evalnest.testing import Completion, LoopbackServer


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 4 degrees and snowing in {city}."


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


CASES = [
    Case(
        "What is the weather in Oslo?",
        id="weather",
        expected_calls=[ExpectedCall("get_weather", {"city": "Oslo"})],
        expected_output="snow",
    ),
    Case(
        "Multiply 23 by 17.",
        id="product",
        expected_calls=[ExpectedCall("multiply", {"a": 23, "b": 17})],
        expected_output="391",
    ),
]


def states_the_result(item):
    return item.expected_output in item.response.lower()


CHECKS = [
    metrics.tool_calls_match(),
    metrics.tool_arguments(),
    metrics.tool_success(),
    states_the_result,
    metrics.time_to_first_token(60),  # A small model on a CPU is slow.
    metrics.tokens(2000),
]


def scripted_model(request):
    """Makes the expected call, and repeats its result."""
    if request.messages[-1]["role"] == "tool":
        return request.prompt
    (call,) = next(case.expected_calls for case in CASES if case.query == request.prompt)
    return Completion(calls=[ToolCall(call.name, call.arguments)])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("url", nargs="?", help="the server's base URL")
    parser.add_argument("--model", default="local")
    parser.add_argument("--api-key", default="unused")
    given = parser.parse_args(arguments)
    with ExitStack() as stack:
        if given.url is None:
            print("No URL was given, so the model is a scripted stand-in.")
        agent = ToolAgent(
            given.model,
            [get_weather, multiply],
            base_url=given.url or stack.enter_context(LoopbackServer(scripted_model)).url,
            api_key=given.api_key,
            max_steps=4,
            extra_body={"temperature": 0, "max_tokens": 200},
        )
        subject = given.model if given.url else "scripted model"
        # One case at a time: a queue at the server would count as time to first token.
        report = evalnest.evaluate_sync(CASES, CHECKS, agent=agent, concurrency=1, subject=subject)
    for result in report.items:
        item = result.item
        print(f"{item.id}: {result.verdict} in {item.telemetry.latency:.2f} s: {item.error or item.response}")
        for key, score in result.scores.items():
            print(f"  {key:28} {score.verdict:12} {score.reason}")
    report.write("runs/local-model.html")
    print("The report is runs/local-model.html")
    return report


if __name__ == "__main__":
    main()
