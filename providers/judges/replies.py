"""Read a chat completion or its error."""

import json
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from evalnest.llm.failures import ServerError
from evalnest.llm.finish import finish_problem
from evalnest.llm.judge import Answer
from evalnest.llm.usage import at, read_chat_usage

_MIN_CONTEXT = 2000
"""No server cuts a prompt down to fewer tokens than this."""


def read_reply(status: int, text: str, headers: Mapping[str, str], prompt: str) -> Answer | ServerError:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    choice = at(body, "choices", 0)
    error = at(body, "error") or at(body, 0, "error") or at(choice, "error")
    if status < 300 and not error:
        if finish_problem(finish := at(choice, "finish_reason")) == "broken_off":
            return ServerError(502, f"the reply broke off ({finish})", "")
        if isinstance(choice, dict):
            return _answer(body, choice, prompt)
        if '"filtered": true' in json.dumps(at(body, "prompt_filter_results")):
            return Answer(refusal="its content filter blocked the request")
        return ServerError.read(502, f"the reply held no choices: {text}", "", headers)
    message = error if isinstance(error, str) else at(error, "message") or at(body, "message")
    return ServerError.read(
        status, message or text, error if isinstance(error, dict) else body or text, headers
    )


def _answer(body: Any, choice: dict[str, Any], prompt: str) -> Answer:
    content, problem = at(choice, "message", "content"), finish_problem(choice.get("finish_reason"))
    if isinstance(content, list):
        content = "".join(str(part.get("text")) for part in content if at(part, "type") == "text")
    model, (usage, cached) = body.get("model"), read_chat_usage(body.get("usage"))
    answer = Answer(
        content if isinstance(content, str) else "",
        usage,
        truncated=problem == "cut_off",
        model=model if isinstance(model, str) else None,
        cached_tokens=cached,
    )
    if problem == "filtered":
        return evolve(answer, refusal="its content filter blocked the reply")
    if refusal := at(choice, "message", "refusal"):
        return evolve(answer, refusal=f"it refused: {refusal!s:.200}")
    if usage and (read := usage.input_tokens) and _was_cut(prompt, read, body):
        return evolve(answer, refusal=f"the conversation is too long for it: it read only {read:,} tokens")
    return answer


def _was_cut(prompt: str, read: int, body: Any) -> bool:
    """Some servers silently drop part of a long prompt."""
    if read < _MIN_CONTEXT:
        return False
    # Ollama cuts a prompt to its context length, which is a multiple of 1,024, or to one token less.
    if body.get("system_fingerprint") == "fp_ollama" and (read + 1) % 1024 <= 1:
        return True
    return read < len(prompt) // 4 and read < 0.8 * len(prompt.split())  # each word takes at least a token
