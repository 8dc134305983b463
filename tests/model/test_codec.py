import attrs
import pytest

from evalnest import Item, Message, ToolCall
from evalnest.model import codec

FULL = Message(
    "assistant", "a", [ToolCall("f", {"x": 1})], "id", "me", "why", [{"image": [1.5, b"x"]}], "length"
)


def test_the_full_message_sets_every_field():
    assert [*codec.to_data(FULL)] == [each.name for each in attrs.fields(Message)]


@pytest.mark.parametrize("message", [FULL, Message("user"), Message("tool", None, call_id="", author="")])
def test_a_message_is_written_alike_alone_and_in_an_item(message):
    assert codec.to_data(Item(messages=[message]))["messages"] == [codec.to_data(message)]


def test_keys_and_values_that_json_lacks_are_written_as_text():
    for metadata, written in [({1: "a", None: 2}, '{"1":"a","None":2}'), ({"a": b"x"}, '{"a":"b\'x\'"}')]:
        assert codec.to_json(Item(metadata=metadata)) == f'{{"metadata":{written}}}'
