import httpx2
import openai
import pytest

from evalnest import ToolCall
from evalnest.testing import Completion, Drop, Fault, Hang, LoopbackServer, Raw

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def client(server):
    return openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)


def test_a_list_is_played_in_order_and_logged():
    with LoopbackServer(["One", Completion(calls=[ToolCall("book", {"to": "OSL"})])]) as server:
        with client(server) as sdk:
            replies = [sdk.chat.completions.create(**HELLO).choices[0] for _ in range(3)]
        assert replies[0].message.content == "One"
        assert replies[1].finish_reason == "tool_calls"
        assert replies[1].message.tool_calls[0].function.arguments == '{"to": "OSL"}'
        assert "scripted" in replies[2].message.content
        assert [request.prompt for request in server.requests] == ["Hello"] * 3


def test_a_stream_adds_up_to_the_completion():
    reply = Completion("Booking  it now", calls=[ToolCall("book", {"to": "OSL"})])
    with (
        LoopbackServer(reply) as server,
        client(server) as sdk,
        sdk.chat.completions.stream(**HELLO, stream_options={"include_usage": True}) as stream,
    ):
        final = stream.get_final_completion()
    assert final.choices[0].message.content == "Booking  it now"
    assert final.choices[0].message.tool_calls[0].function.name == "book"
    assert final.usage.total_tokens == 120


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault(429), openai.RateLimitError),
        (Drop(), openai.APIConnectionError),
        (Hang(), openai.APITimeoutError),
    ],
)
def test_faults_reach_the_sdk(fault, error):
    with LoopbackServer(fault) as server, client(server) as sdk, pytest.raises(error):
        sdk.chat.completions.create(**HELLO, timeout=0.05 if fault == Hang() else 30)


async def test_added_routes_answer_and_other_paths_do_not():
    with LoopbackServer() as server:
        server.route("GET", r"/v1/evals/\w+", lambda request: Raw({"after": request.query["after"]}))
        async with httpx2.AsyncClient(base_url=server.url) as http:
            assert (await http.get("/evals/e1?after=7")).json() == {"after": "7"}
            assert (await http.get("/other")).status_code == 404


def test_a_broken_script_fails_the_test_that_wrote_it():
    with pytest.raises(ZeroDivisionError), LoopbackServer(lambda request: 1 / 0) as server:
        assert httpx2.post(f"{server.url}/chat/completions", json=HELLO).status_code == 500
