"""ShareGPT, the form of many fine-tuning sets: `from` and `value`."""

from evalnest.transcripts.builder import TranscriptBuilder
from evalnest.transcripts.coerce import Fields
from evalnest.transcripts.formats import chat

_ROLES = {"gpt": "assistant", "observation": "tool"}


def claims(message: Fields) -> bool:
    return len(message) <= 3 and isinstance(message.get("from"), str) and "value" in message


def read(builder: TranscriptBuilder, message: Fields) -> None:
    speaker, said = message["from"], message["value"]
    if speaker == "function_call":
        chat.read(builder, {"role": "assistant", "tool_calls": said})
    else:
        chat.read(builder, {"role": _ROLES.get(speaker, speaker), "content": said})
