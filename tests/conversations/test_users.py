import pickle

import cloudpickle
import pytest
import trio
from conversations.playing import play
from hosts import on_every_loop

from evalnest import Case, Message, Reply, Telemetry, ToolCall, Usage, UsageError
from evalnest.actors.participants import ConversationOptions
from evalnest.llm.function_judge import FunctionJudge
from evalnest.llm.judge import Answer
from evalnest.llm.simulated_user import SimulatedUser
from evalnest.providers import OpenAIJudge
from evalnest.testing import LoopbackServer


def echo(query, history):
    return f"re: {query}"


def asked(item):
    return [message.text for message in item.messages if message.role == "user"]


def sync_user(history, case, environment):
    return None if len(history) == 6 else f"{case.persona} {environment} {len(history)}"


async def async_user(history, case, environment):
    return sync_user(history, case, environment)


@on_every_loop
@pytest.mark.parametrize("user", [sync_user, async_user])
def test_a_user_goes_on_after_the_script(run, user):
    case = Case("one", followups=["two"], persona="terse")
    (item,) = run(lambda: play([case], echo, user=user, environment=lambda: "shop", max_turns=3))
    assert (asked(item), item.ended, item.error) == (["one", "two", "terse shop 4"], "user_done", None)


async def test_running_out_of_turns_fails_the_item():
    (item,) = await play([Case("q")], echo, user=lambda: "again", max_turns=3)
    assert (len(asked(item)), item.ended, item.unreadable) == (3, "max_turns", None)
    assert "max_turns=3" in item.error


async def hangs():
    await trio.sleep_forever()


async def raises():
    raise ValueError("no")


async def returns_nonsense():
    return True


@pytest.mark.parametrize(
    ("user", "why"), [(hangs, "no answer in 5 s"), (raises, "ValueError: no"), (returns_nonsense, "a bool")]
)
async def test_a_fault_in_the_user_is_not_the_agents(user, why, autojump_clock):
    async def agent(query, history):
        return "a"

    (item,) = await play([Case("q")], agent, user=user, timeout=5)
    assert (item.error, item.ended, item.response) == (None, "user_error", "a")
    assert why in item.unreadable


async def test_a_user_who_never_opens_is_inconclusive():
    (item,) = await play([Case(goal="a refund")], echo, user=lambda: None)
    assert item.ended == "user_error"


async def test_the_users_time_is_not_the_agents(autojump_clock):
    async def agent(query, history):
        await trio.sleep(1)
        return "a"

    async def user(history):
        await trio.sleep(4)
        return "more" if len(history) < 4 else None

    (item,) = await play([Case("q")], agent, user=user, timeout=5)
    assert (item.telemetry.latency, item.user_telemetry.latency) == (2, 8)


@pytest.mark.parametrize(
    ("case", "options", "advice"),
    [
        (Case(goal="g"), {"agent": echo}, "give user="),
        (Case("q", goal="g"), {"agent": echo}, "give user="),
        (Case("q"), {"agent": lambda query: "a", "user": lambda: None}, "parameter named history"),
    ],
)
def test_a_case_that_cannot_be_played_is_refused(case, options, advice):
    with pytest.raises(UsageError, match=advice):
        ConversationOptions(**options).check(case)


@pytest.mark.parametrize(
    "options",
    [{"user": "terse"}, {"user": lambda mood: None}, {"max_turns": 0}, {"timeout": None}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ConversationOptions(echo, **options)


async def test_options_can_be_sent_to_another_process():
    options = ConversationOptions(echo, user=SimulatedUser(scripted("[DONE]")), environment=lambda: 1)
    sent = pickle.loads(cloudpickle.dumps(options))
    assert sent.agent_function.names == ("history",)
    assert sent.has_user_for(Case(goal="g"))


def scripted(*answers, **settings):
    remaining = list(answers)
    return FunctionJudge("model", lambda prompt: remaining.pop(0), **settings)


@on_every_loop
def test_a_simulated_user_sees_only_what_a_user_would_and_is_billed_apart(run):
    def agent(query, history):
        call = ToolCall("HIDDEN", {"a": "HIDDEN"}, result="HIDDEN")
        messages = [
            Message("system", "HIDDEN"),
            Message("assistant", "HIDDEN", [call], reasoning="HIDDEN"),
            Message("tool", "HIDDEN"),
            Message("assistant", "Which order?"),
        ]
        return Reply(messages, telemetry=Telemetry(usage=Usage(1, 1, 0.5)))

    case = Case(goal="Refund A100", persona="terse", expected_output="HIDDEN", metadata={"a": "HIDDEN"})
    with LoopbackServer(["A refund, please", "A100", "[DONE]"]) as server:
        user = SimulatedUser(OpenAIJudge("gpt-4o-mini", base_url=server.url), instructions="Use English.")
        (item,) = run(lambda: play([case], agent, user=user))
    seen = str(server.requests[-1].messages)
    assert all(text in seen for text in ("Refund A100", "terse", "Which order?", "Use English."))
    assert "HIDDEN" not in seen
    assert (item.query, asked(item), item.ended) == (
        "A refund, please",
        ["A refund, please", "A100"],
        "user_done",
    )
    assert item.telemetry.usage == Usage(2, 2, 1.0)
    assert item.user_telemetry.usage.cost == pytest.approx(user.judge.spent)
    assert user.judge.spent > 0


async def test_words_beside_the_sign_to_end_still_reach_the_agent():
    (item,) = await play([Case("q", goal="g")], echo, user=SimulatedUser(scripted("Yes, do it. [DONE]")))
    assert (asked(item), item.ended) == (["q", "Yes, do it."], "user_done")


async def test_a_case_without_a_goal_ends_with_its_script():
    (item,) = await play([Case("q")], lambda query: "a", user=SimulatedUser(scripted()))
    assert (item.ended, item.unreadable, item.user_telemetry) == (None, None, None)


@pytest.mark.parametrize("answer", ["", Answer("I wa", truncated=True), Answer(refusal="filtered")])
async def test_an_unusable_message_is_not_the_agents_fault(answer):
    (item,) = await play([Case("q", goal="g")], echo, user=SimulatedUser(scripted(answer)))
    assert (item.error, item.ended) == (None, "user_error")


async def test_a_simulated_user_stops_at_its_models_spend_cap():
    judge = scripted(*[Answer("more", Usage(1, 1, 0.4))] * 20, max_cost=1, prices=(1, 1))
    (item,) = await play([Case("q", goal="g")], echo, user=SimulatedUser(judge))
    assert (item.error, item.ended) == (None, "user_error")
    assert "has spent its $1" in item.unreadable


async def test_a_user_that_says_nothing_does_not_fail_the_agent():
    (item,) = await play([Case("q")], echo, user=lambda: " ")
    assert (item.error, item.ended) == (None, "user_error")
