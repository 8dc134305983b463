"""A span's attributes: typed wrappers off, and structures out of dotted keys."""

import base64
from contextlib import suppress
from typing import Any

from evalnest.transcripts.coerce import Fields, as_text, decoded, fields_of, several

REDACTED = "__REDACTED__"
_NAMESPACES = ("gen_ai", "llm", "openinference", "input", "output", "tool", "retrieval", "reranker", "agent")


def read_attributes(raw: Any) -> dict[str, Any]:
    """Attributes by dotted key, from a list of keys and values or from a mapping, flat or nested."""
    if isinstance(raw, list):
        return {str(pair.get("key")): unwrapped(pair.get("value")) for pair in map(fields_of, raw)}
    attributes: dict[str, Any] = {}
    for key, value in fields_of(decoded(raw)).items():
        if key in _NAMESPACES or str(key).startswith(("llm.", "retrieval.", "reranker.")):
            _flatten(key, value, attributes)
        elif value is not None:
            attributes[str(key)] = value
    return attributes


def unwrapped(value: Any) -> Any:
    """The plain value of OTLP's `AnyValue`. Jaeger's values are plain already."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        if kind in ("arrayValue", "array_value"):
            return [unwrapped(member) for member in several(fields_of(inner).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return read_attributes(list(several(fields_of(inner).get("values"))))
        if kind in ("bytesValue", "bytes_value"):
            with suppress(ValueError, TypeError):
                return as_text(base64.b64decode(inner, validate=True))
        return decoded(inner) if kind in ("intValue", "int_value") else inner
    return None


def structure(attributes: Fields, *keys: str) -> Any:
    """The value of the first key that has one, be it JSON text or spread over keys such as `KEY.0.role`."""
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return None if value == REDACTED else decoded(value)
        if (prefix := key + ".") not in "".join(attributes):  # Most keys that are tried are not there.
            continue
        tree: dict[str, Any] = {}
        for name, leaf in attributes.items():
            if name.startswith(prefix):
                *path, last = name[len(prefix) :].split(".")
                branch = tree
                for step in path:
                    if not isinstance(branch.get(step), dict):
                        branch[step] = {}
                    branch = branch[step]
                branch[last] = None if leaf == REDACTED else leaf
        if tree:
            return _with_lists(tree)
    return None


def text(attributes: Fields, *keys: str) -> Any:
    """Like `structure`, but text stays exactly as it was written."""
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return None if value == REDACTED else value
    return structure(attributes, *keys)


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if tree and all(key.isdecimal() for key in tree):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _with_lists(value) for key, value in tree.items()}


def _flatten(key: str, value: Any, into: dict[str, Any]) -> None:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            _flatten(f"{key}.{name}", inner, into)
    elif value is not None:
        into[key] = value
