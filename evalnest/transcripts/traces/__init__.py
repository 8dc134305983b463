"""Traces: spans in, one item for each trace out."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalnest.model import Item


def holds_spans(raw: Any) -> bool:
    return False


def read_traces(documents: Iterable[Any]) -> Iterator[Item]:
    raise NotImplementedError


def read_trace(raw: Any, **fields: Any) -> Item:
    raise NotImplementedError
