"""SDK objects as plain data, by their shape alone: no SDK is imported."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from evalnest.model.codec import parse
from evalnest.model.structured import json_data

Fields = Mapping[str, Any]


def fields_of(value: Any) -> Fields:
    """The fields of a mapping or an SDK object, one level deep. Anything else has none."""
    if type(value) is dict:
        return value
    if value is None or isinstance(value, str | list | type):
        return {}
    if isinstance(value, Mapping):
        return value
    if hasattr(type(value), "model_fields"):
        return dict(value)
    if hasattr(value, "to_dict"):
        return fields_of(value.to_dict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def several(value: Any) -> list[Any] | tuple[Any, ...]:
    """A field that should hold a list, where producers also write null or a lone member."""
    if isinstance(value, list | tuple):
        return value
    return () if value is None else (value,)


def first(fields: Fields, *names: str) -> Any:
    """The value of the first name that has one."""
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def as_text(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else str(json_data(value))
    return json.dumps(value, ensure_ascii=False, default=_readable)


def as_data(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_encodable))


def decoded(value: Any) -> Any:
    """What JSON text stands for. Any other value is itself."""
    if isinstance(value, str):
        try:
            return parse(value)
        except (ValueError, RecursionError):
            pass
    return value


def describe_shape(value: Any) -> str:
    """What was found, for an error message."""
    if names := list(fields_of(value)):
        return "the fields " + ", ".join(map(str, names[:20])) + (", …" if len(names) > 20 else "")
    if isinstance(value, list | tuple) and value:
        return f"a list that starts with {describe_shape(value[0])}"
    return f"the value {value!r:.60}"


def _readable(value: Any) -> Any:
    return json_data(value) if isinstance(value, bytes) else _encodable(value)


def _encodable(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Enum):
        return value.value
    return dict(fields_of(value)) or str(value)
