"""A quick copy of a frozen value, for the changes that are made once per item."""

from typing import Any, TypeVar

T = TypeVar("T")


def with_field(original: T, name: str, value: Any) -> T:
    """`attrs.evolve` for a class without slots, at a tenth of the cost. Nothing may derive from the field."""
    twin, fields = object.__new__(type(original)), original.__dict__.copy()
    fields[name] = value
    object.__setattr__(twin, "__dict__", fields)
    return twin
