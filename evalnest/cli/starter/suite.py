"""`evalnest run` runs this file. Its variables are the arguments of `evalnest.evaluate`."""

from pathlib import Path

from evalnest import load_cases


def agent(query: str, history: list[dict[str, str]]) -> str:
    """A stand-in: call your own agent here. It may be async, and may return messages with tool calls."""
    if "refund" in query.lower():
        return "Which order should I refund?"
    if history:
        return f"I have refunded order {query}."
    return "We are open from 9 to 17."


cases = load_cases(Path(__file__).with_name("cases.yaml"))
