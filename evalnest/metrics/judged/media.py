"""Images, sound and files in a conversation. A judge reads only text, and base64 would only cost tokens."""

import re
from collections.abc import Mapping
from typing import Any

from evalnest.model import Message

# A long run of base64 that opens a string or follows a data URL's comma, with a word for media beside it.
_BASE64 = re.compile(r"""(?<=["',])[A-Za-z0-9+/_\\-]{255,}[A-Za-z0-9+/]={0,2}""")
_MEDIA = re.compile(r"image|audio|video|pdf|screenshot|inline_?data|file_?data|b64_json", re.IGNORECASE)
_FILE = re.compile(r"""["'](?:bytes|blob)\\*["']|^(?:(?:in|out)put_)?(?:file|document|binary)$""")
_NEARBY = 80


def without_media(text: str) -> str:
    """`text` with a note in place of each base64 file, such as those in Bedrock's and MCP's tool results."""

    def note(found: re.Match[str]) -> str:
        start, end = found.span()
        around = text[max(start - _NEARBY, 0) : start] + text[end : end + _NEARBY]
        is_media = _MEDIA.search(around) or _FILE.search(around)
        return f"({end - start:,} characters of media, not shown)" if is_media else found[0]

    return _BASE64.sub(note, text)


def holds_media(text: str | None) -> bool:
    return text is not None and without_media(text) != text


def has_media(message: Message) -> bool:
    return any(map(_is_media_part, message.extras)) or holds_media(message.text)


def _is_media_part(part: Any) -> bool:
    """Most formats name a part by its type. Bedrock and Gemini name it by its key."""
    if not isinstance(part, Mapping):
        return False
    names = [str(part["type"]), str(part.get("media_type"))] if "type" in part else map(str, part)
    return any(_MEDIA.search(name) or _FILE.search(name) for name in names)
