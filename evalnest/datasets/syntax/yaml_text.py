"""YAML, built from the parser's events: no tag makes an object, and limits apply before memory is spent."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from attrs import define

from evalnest.datasets.limits import MAX_ALIASED, SUITES, TOO_DEEP, LocatedList, Record, UnreadableFile
from evalnest.datasets.type_inference import Scalar, infer_types
from evalnest.model.frozen import MAX_DEPTH

_NULLS = ("", "~", "null", "Null", "NULL")
_CORE = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, "!", *(_CORE + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_NUMBERS = {_CORE + "int": int, _CORE + "float": float}
_ESCAPES_SURROGATE = re.compile(r"\\(?:u|U0000)[dD][89a-fA-F]").search


@define
class _Node:
    data: Any
    size: int = 1
    """How many values it holds once its aliases are written out."""
    height: int = 0


def read_yaml(text: str) -> list[Record]:
    """The members of a list, or else one record per document."""
    try:
        return _YamlBuilder(text).records()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
        if "nesting depth" in str(error.problem):  # The parser looks ahead, and may meet its own limit first.
            raise UnreadableFile(line, TOO_DEEP) from None
        fix = _fix("\n".join(text.split("\n", line)[max(line - 2, 0) : line]))
        raise UnreadableFile(line, f"broken YAML at column {column} ({error.problem}); {fix}") from None
    except yaml.reader.ReaderError as error:
        position = text.find(chr(error.character)) if isinstance(error.character, int) else 0
        cause = "YAML allows no control characters; remove it, or escape it inside double quotes"
        raise UnreadableFile(text.count("\n", 0, max(position, 0)) + 1, cause) from None


def yaml_member(record: dict[str, Any]) -> str:
    """One member of a list, spelled so that `read_yaml` gives each value its type again."""
    return yaml.dump([record], Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=110)


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> Any:
        node = super().represent_data(data)
        if isinstance(node, yaml.ScalarNode) and data is not None:
            read = infer_types(Scalar(node.value))
            if type(read) is not type(data):
                node.value, node.style = str(data), '"'
            elif not node.value.isprintable():  # Other styles change some of Unicode's line breaks.
                node.style = "|" if node.value.replace("\n", "").isprintable() else '"'
        return node


def _fix(nearby: str) -> str:
    if "```" in nearby:
        return "remove the Markdown code fence"
    if "\xa0" in nearby:
        return "replace the no-break spaces with plain ones"
    return "indent with spaces, and put quotes around text that holds ': ' or starts with a symbol"


def _events(text: str) -> Iterator[Any]:
    """The quick parser, in C, refuses the escape of a surrogate, such as half of a cut-off emoji."""
    if _ESCAPES_SURROGATE(text):
        return map(_with_pairs_joined, yaml.parse(text, yaml.SafeLoader))
    return iter(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def _with_pairs_joined(event: Any) -> Any:
    """Two surrogates that form a pair are one character, as in JSON."""
    if isinstance(event, yaml.ScalarEvent):
        event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return event


class _YamlBuilder:
    def __init__(self, text: str) -> None:
        self._events = _events(text)
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0
        self._member_lines: list[int] = []

    def records(self) -> list[Record]:
        documents: list[Record] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (data := self._node(event, 0).data) is not None:
                documents.append((_line(event), data))
        if len(documents) == 1 and isinstance(documents[0][1], list):
            return list(zip(self._member_lines, documents[0][1], strict=True))
        return documents

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace(_CORE, "!!")
            raise UnreadableFile(
                _line(event), f"the YAML tag {tag!r} is not read; write plain data, or quote it"
            )
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), 1 + len(event.value) // 100)
        elif depth >= MAX_DEPTH:
            raise UnreadableFile(_line(event), TOO_DEEP)
        else:
            node = self._collection(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, depth: int) -> _Node:
        node, lines = _Node([]), []
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            member = self._node(event, depth + 1)
            if depth == 0 and isinstance(event, yaml.SequenceStartEvent) and _names_suite(node.data):
                member.data = LocatedList(member.data)
                member.data.lines = self._member_lines
            node.data.append(member.data)
            node.size += member.size
            node.height = max(node.height, member.height + 1)
            lines.append(_line(event))
        if isinstance(start, yaml.MappingStartEvent):
            node.data = _mapping(node.data, lines)
        elif depth <= 1:
            self._member_lines = lines
        return node

    def _alias(self, event: Any, depth: int) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            cause = (
                f"the alias *{event.anchor} has no finished anchor above it; quote text that starts with *"
            )
            raise UnreadableFile(_line(event), cause)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            cause = f"aliases repeat more than the limit of {MAX_ALIASED:,} values; use fewer"
            raise UnreadableFile(_line(event), cause)
        if depth + node.height > MAX_DEPTH:
            raise UnreadableFile(_line(event), TOO_DEEP)
        return node


def _names_suite(keys_and_values: list[Any]) -> bool:
    return len(keys_and_values) % 2 == 1 and keys_and_values[-1] in SUITES


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.tag in _NUMBERS:
        with suppress(ValueError):
            return _NUMBERS[event.tag](text)
    if event.tag in ("!", _CORE + "str") or (event.style and event.tag is None):
        return text
    return None if text in _NULLS else Scalar(text)


def _mapping(members: list[Any], lines: list[int]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value, line in zip(members[::2], members[1::2], lines[::2], strict=True):
        if isinstance(key, list | dict):
            raise UnreadableFile(
                line, "a YAML key is not text; put quotes around text that starts with { or ["
            )
        bases = value if isinstance(value, list) else [value]
        if key == "<<" and all(isinstance(base, dict) for base in bases):
            for base in bases:
                merged = base | merged
        elif (name := "null" if key is None else str(key)) in own:
            raise UnreadableFile(line, f"the key {name!r} is repeated; start each record with '- '")
        else:
            own[name] = value
    return merged | own


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
