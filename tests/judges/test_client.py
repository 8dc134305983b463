"""The model client on prompts that are no rubric's."""

import pytest

from evalnest import Usage
from evalnest.llm.budget import CostBudget
from evalnest.llm.client import ModelCallFailed, ModelClient
from evalnest.metrics import Answer, FunctionJudge, Prompt

CHAT = Prompt(
    "Play a customer.", "Which date?", history=[("user", "Hello"), ("assistant", "A flight, please.")]
)


async def test_a_chat_is_answered_in_plain_text_under_the_cap():
    seen = []

    def model(prompt):
        seen.append([message["role"] for message in prompt.messages])
        return Answer(f"May {len(seen)}", Usage(1_000_000, 0))

    judge = FunctionJudge("mine", model, prices=(1, 1), max_cost=2)
    async with ModelClient(judge, 10) as client:
        texts = [(await client.ask(CHAT)).text for _ in range(2)]
        with pytest.raises(ModelCallFailed, match=r"has spent its \$2"):
            await client.ask(CHAT)
    assert (texts, judge.spent) == (["May 1", "May 2"], 2)
    assert seen == [["system", "user", "assistant", "user"]] * 2


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([], ["S\n\nU"]),
        ([("user", "a"), ("assistant", "b")], ["S\n\na", "b", "U"]),
        ([("assistant", "b")], ["S", "b", "U"]),
    ],
)
def test_the_system_text_can_open_the_first_user_message(history, expected):
    messages = Prompt("S", "U", history=history).without_system().messages
    assert [message["content"] for message in messages] == expected
    assert [message["role"] for message in messages] == ["user", "assistant", "user"][: len(expected)]


def test_work_lost_before_any_price_is_known_is_counted_once_one_is():
    budget = CostBudget(10)
    budget.write_off(3, "job")
    budget.charge(2, 2, "job")
    assert budget.left == 5
