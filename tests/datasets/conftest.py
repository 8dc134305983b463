import json

import pytest


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a file in the working folder: text, bytes, or records as JSON or JSON Lines."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        if name.endswith(".jsonl") and isinstance(content, list):
            content = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in content)
        elif not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def chat():
    call = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"to": "OSL"}'}}
    return [
        {"role": "user", "content": "Fly me to Oslo"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "done"},
        {"role": "assistant", "content": "Booked"},
    ]
