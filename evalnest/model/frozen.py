"""Read-only dicts and lists, for the free-form data in an item: metadata, arguments and schemas."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

from evalnest.model.errors import UsageError

MAX_DEPTH = 200
_MAX_BITS = 14_000  # Python neither writes nor reads an integer of over 4,300 digits.
_SCALARS = frozenset({str, float, bool, type(None)})


def _refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("an item's data is read-only; change a copy, made with .copy() or copy.deepcopy()")


class _ThawedWhenCopied:
    __slots__ = ()

    def copy(self) -> Any:
        return thaw(self)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Any:
        return thaw(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return freeze, (thaw(self),)


class FrozenDict(_ThawedWhenCopied, dict[Any, Any]):
    """A dict that cannot be changed. Its copies are plain dicts. Make one with `freeze`."""

    __slots__ = ("_levels",)
    _levels: int
    """An upper bound on its nesting, so that `freeze` need not walk it again."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


class FrozenList(_ThawedWhenCopied, list[Any]):
    """A list that cannot be changed. Its copies are plain lists. Make one with `freeze`."""

    __slots__ = ("_levels",)
    _levels: int

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse


class Immutable:
    """A value that is its own deep copy. Copying field by field would thaw its data."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


def freeze(value: Any, name: str = "the value") -> Any:
    """A read-only copy of nested mappings, lists, tuples and sets. Frozen data is returned as it is.

    Objects of other classes are kept by reference. Raises `UsageError`, which mentions `name`, for data that
    could not be stored: a cycle, nesting deeper than `MAX_DEPTH`, or an integer of thousands of digits.
    """
    kind = type(value)
    if kind in _SCALARS or (kind is FrozenDict and hasattr(value, "_levels")):
        return value
    return _freeze(value, MAX_DEPTH, name)


def _freeze(value: Any, levels: int, name: str) -> Any:
    kind = type(value)
    if kind is not dict and kind is not list:
        if isinstance(value, int):
            if value.bit_length() > _MAX_BITS:
                raise UsageError(f"{name} holds an integer that is too long to store; give it as text")
            return value
        if isinstance(value, (FrozenDict, FrozenList)) and getattr(value, "_levels", levels + 1) <= levels:
            return value
        if not isinstance(value, (list, tuple, set, Mapping)):
            return bytes(value) if kind is bytearray else value
    if not levels:
        raise UsageError(f"{name} contains itself, or is nested deeper than the limit of {MAX_DEPTH} levels")
    below = levels - 1
    frozen: FrozenDict | FrozenList
    if kind is dict or (kind is not list and isinstance(value, Mapping)):
        entries = value
        for key, member in value.items():
            if type(member) not in _SCALARS and not (type(member) is int and member.bit_length() < 64):
                entries = dict(value) if entries is value else entries
                entries[key] = _freeze(member, below, name)
        frozen = FrozenDict(entries)
    else:
        members = [member if type(member) in _SCALARS else _freeze(member, below, name) for member in value]
        if not isinstance(value, list):
            return frozenset(members) if isinstance(value, set) else _same_tuple(value, members)
        frozen = FrozenList(members)
    frozen._levels = levels
    return frozen


def thaw(value: Any, other: Callable[[Any], Any] | None = None) -> Any:
    """A copy whose dicts, lists and sets are plain and new. Other objects go through `other`, if given."""
    kind = type(value)
    if kind is FrozenDict or kind is dict:
        return {key: thaw(member, other) for key, member in value.items()}
    if kind is FrozenList or kind is list:
        return [thaw(member, other) for member in value]
    if kind is frozenset:
        return set(value)
    if isinstance(value, tuple):
        return _same_tuple(value, [thaw(member, other) for member in value])
    return value if other is None or kind in _SCALARS else other(value)


def _same_tuple(original: Any, members: list[Any]) -> Any:
    """A named tuple stays one."""
    return getattr(original, "_make", tuple)(members)


EMPTY: Mapping[str, Any] = freeze({})
