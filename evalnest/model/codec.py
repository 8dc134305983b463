"""The model as plain JSON data and back, for journals, JSON reports and event streams."""

import json
from typing import Any, TypeVar

import attrs
from cattrs import Converter, override
from cattrs.gen import make_dict_unstructure_fn

from evalnest.model.item import Context, Item
from evalnest.model.score import Score

T = TypeVar("T")

_converter = Converter(omit_if_default=True, detailed_validation=False)
_converter.register_structure_hook_func(lambda kind: kind == Context, lambda data, _: data)
attrs.resolve_types(Item)
_converter.register_unstructure_hook(
    Item,
    make_dict_unstructure_fn(Item, _converter, _cattrs_omit_if_default=True, tool_calls=override(omit=True)),
)
# These follow from other fields, but a reader of the JSON should not have to work them out.
_always = override(omit_if_default=False)
attrs.resolve_types(Score)
_converter.register_unstructure_hook(
    Score,
    make_dict_unstructure_fn(
        Score,
        _converter,
        _cattrs_omit_if_default=True,
        state=_always,
        verdict=_always,
        children=override(
            omit_if_default=True, unstruct_hook=lambda scores: [to_data(each) for each in scores]
        ),
    ),
)


def to_data(value: Any) -> Any:
    return _converter.unstructure(value)


def from_data(data: Any, kind: type[T]) -> T:
    return _converter.structure(data, kind)


def to_json(value: Any) -> str:
    return json.dumps(to_data(value), separators=(",", ":"), default=str)


def from_json(text: str | bytes, kind: type[T]) -> T:
    return from_data(json.loads(text), kind)
