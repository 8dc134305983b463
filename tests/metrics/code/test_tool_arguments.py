import json
import socket

import pytest

from evalnest import Item, ToolCall, ToolDefinition, metrics

BOOK = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "minimum": 1}, "legs": {"items": {"$ref": "#/$defs/leg"}}},
    "required": ["seats"],
    "additionalProperties": False,
    "$defs": {"leg": {"type": "string", "pattern": r"^\p{Lu}{3}$"}},
}


def checked(schema, arguments, name="f"):
    item = Item(tool_calls=[ToolCall(name, arguments)], tools=[ToolDefinition("f", parameters=schema)])
    return metrics.tool_arguments()(item)


@pytest.mark.parametrize(
    ("arguments", "verdict", "words"),
    [
        ({"seats": 2, "legs": ["OSL"]}, "pass", ""),
        ({}, "fail", "'seats' is a required property"),
        ({"seats": "2"}, "fail", "seats: '2' is not of type 'integer'"),
        ({"seats": 1, "legs": ["OSL", "oslo"]}, "fail", "legs[1]"),
        ({"seats": 1, "meal": 1}, "fail", "'meal'"),
        (None, "inconclusive", "not recorded"),
    ],
)
def test_arguments_are_validated_in_full(arguments, verdict, words):
    score = checked(BOOK, arguments)
    assert score.verdict == verdict
    assert words in score.reason


def test_undefined_tool_fails_and_nothing_to_check_never_passes():
    assert checked(BOOK, {}, name="invented").verdict == "fail"
    assert checked(None, {}).state == "not_measured"
    assert metrics.tool_arguments()(Item(tool_calls=[ToolCall("f", {})])).state == "not_measured"


@pytest.mark.parametrize(
    "schema", [{"type": "dict"}, {"$ref": "#"}, {"$ref": "#/none"}, {"properties": {"a": {"pattern": "("}}}]
)
def test_broken_schema_is_not_the_agents_failure(schema):
    assert checked(schema, {"a": "x"}).state == "not_measured"


def test_draft_7_is_read_without_being_declared():
    schema = {"properties": {"pair": {"items": [{"type": "string"}, {"type": "number"}]}}}
    assert [checked(schema, {"pair": pair}).verdict for pair in (["a", 1], [1, "a"])] == ["pass", "fail"]


def test_references_to_other_documents_are_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text(json.dumps({}))
    assert checked({"$ref": (tmp_path / "any.json").as_uri()}, {}).state == "not_measured"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert checked({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s"}, {}).state == "not_measured"
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 5}, 10.0, float("nan")),
        ({"type": "string", "nullable": True}, None, 1),
        ({"uniqueItems": True}, [1, True, *({"n": n} for n in range(5000))], [{"n": 1}, {"n": 1.0}]),
        ({"patternProperties": {r"^\p{L}+$": {"type": "string"}}}, {"é": "x", "1": 1}, {"é": 1}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x1": 1}, {"y": 1}),
    ],
)
def test_keywords_mean_what_their_author_meant(rule, good, bad):
    schema = {"properties": {"a": rule}}
    assert [checked(schema, {"a": value}).verdict for value in (good, bad)] == ["pass", "fail"]


@pytest.mark.parametrize("first", [{}, {"additionalProperties": False}])
def test_runaway_pattern_for_keys_is_cut_off(first):
    score = checked(first | {"patternProperties": {"^(a|aa)+$": {}}}, {"a" * 80 + "!": 1})
    assert score.verdict == "inconclusive"


def test_runaway_pattern_in_a_schema_is_cut_off():
    score = checked({"properties": {"a": {"pattern": "^(a|aa)+$"}}}, {"a": "a" * 80 + "!"})
    assert score.verdict == "inconclusive"


def test_a_pattern_for_keys_cannot_run_away_beside_unevaluated_properties():
    keys = {"patternProperties": {"^(a+)+$": {"type": "integer"}}}
    check = metrics.output_schema({"allOf": [keys], "unevaluatedProperties": False})
    outputs = [{"aa": 1}, {"aa": "1"}, {"b": 1}]
    assert [check(Item(output=each)).verdict for each in outputs] == ["pass", "fail", "fail"]
    assert check(Item(output={"a" * 60 + "b": 1})).verdict != "pass"
