"""What a file does not say is unknown, and no record of it is lost."""

import json

from evalnest import Usage, load_items
from evalnest.llm.finish import finish_problem


def loaded(folder, data):
    (folder / "data.json").write_text(json.dumps(data))
    return list(load_items(folder / "data.json"))


def test_records_that_share_a_line_with_a_span_are_each_reported(tmp_path):
    span = {"trace_id": "a" * 32, "span_id": "b" * 16, "attributes": {"gen_ai.operation.name": "chat"}}
    others = ",".join(json.dumps({"query": query, "response": "r"}) for query in "abc")
    (tmp_path / "data.json").write_text(f"[\n{json.dumps(span | {'name': 'chat'})},\n{others}\n]")
    items = list(load_items(tmp_path / "data.json"))
    assert sum("no spans in a file of traces" in (item.unreadable or "") for item in items) == 3


def test_an_adk_session_with_only_a_total_has_no_zero_tokens(tmp_path, data):
    session = json.loads(next((data / "exports").glob("adk-session*")).read_text())
    for event in session["events"]:
        event.pop("usageMetadata", None)
        event["usage_metadata"] = {"total_token_count": 900}
    (item,) = loaded(tmp_path, session)
    assert ((item.telemetry and item.telemetry.usage) or Usage()).output_tokens is None


def test_an_inspect_log_without_input_counts_has_no_zero_tokens(tmp_path, data):
    text = (data / "exports" / "inspect-popularity.json").read_text()
    usages = [
        item.telemetry.usage for item in loaded(tmp_path, json.loads(text.replace('"input_tokens"', '"x"')))
    ]
    assert {usage.input_tokens for usage in usages} == {None}


def test_a_finish_reason_may_have_hyphens():
    assert finish_problem("content-filter") == "filtered"
