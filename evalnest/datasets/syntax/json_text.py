"""JSON documents and JSON Lines. Their names are often swapped, so the content tells them apart."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from evalnest.datasets.inputs import File, check_text, whole_text
from evalnest.datasets.limits import TOO_DEEP, Record, UnreadableFile, check_depth
from evalnest.model import InputError
from evalnest.model.codec import parse
from evalnest.model.frozen import MAX_DEPTH

_GAP = re.compile(r"\s*")
_decode_from = json.JSONDecoder().raw_decode


def read_json(head: list[str], rest: Iterator[str], *, named_as_lines: bool) -> Iterable[Record]:
    """`head` ends with the first line that is not blank."""
    first = head[-1].strip()
    by_line = not isinstance(parse_json(first), InputError)
    if not by_line and first != "{" and not (first.startswith("[") and first.endswith(("[", "{", ","))):
        # JSON Lines may start with a broken record.
        following = list(islice(rest, 5))
        head = head + following
        by_line = named_as_lines or any(
            line[0] == "{" and type(parse_json(line)) is dict for line in following
        )
    lines = chain(head, rest)
    if by_line:
        return ((number, parse_json(line)) for number, line in enumerate(lines, 1) if not line.isspace())
    return _read_document(whole_text(lines))


def read_json_file(file: File) -> Iterator[Any]:
    """The values in a file that another refers to. Raises `InputError` for any that is broken."""
    lines = (line for line in file.lines(again=False) if not line.isspace())
    try:
        head = list(islice(lines, 1))
        for line, data in read_json(head, lines, named_as_lines=False) if head else ():
            if isinstance(data, InputError):
                raise UnreadableFile(line, data)
            yield data
    except (UnreadableFile, OSError) as fault:
        raise InputError(f"{file.name}:{fault}") from None


def parse_json(text: str) -> Any:
    """The data, or the `InputError` that says why there is none."""
    try:
        check_text(text)
        data = parse(text.lstrip("\ufeff"))  # Files joined with `cat` keep their byte-order marks.
        if len(text) > 2 * MAX_DEPTH:
            check_depth(data)
    except (ValueError, RecursionError) as error:
        return InputError(_explain(error))
    return data


def _read_document(text: str) -> list[Record]:
    """The members of an array, or else the values that follow one another, as `jq` prints them."""
    records: list[Record] = []
    line, counted = 1, 0

    def skip_gap(position: int) -> int:
        return _GAP.match(text, position).end()  # type: ignore[union-attr]  # It matches anywhere.

    def read_value(position: int) -> int:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, position), position
        data, end = _decode_from(text, position)
        try:
            check_depth(data)
        except InputError as error:
            data = error
        records.append((line, data))
        return skip_gap(end)

    def read_array(position: int) -> int:
        position = skip_gap(position + 1)
        if not text.startswith("]", position):
            position = read_value(position)
            while text.startswith(",", position):
                position = read_value(skip_gap(position + 1))
            if not text.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
        return skip_gap(position + 1)

    try:
        start = skip_gap(0)
        if text.startswith("[", start):
            if read_array(start) == len(text):
                return records
            records.clear()  # More follows, so that array was one value of several.
            line, counted = 1, 0
        while start < len(text):
            start = read_value(start)
    except (ValueError, RecursionError) as error:
        raise UnreadableFile(getattr(error, "lineno", line), _explain(error)) from None
    return records


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 20].strip()
    if before.endswith(",") and after.startswith(("]", "}")):
        fix = "remove the comma before the closing bracket"
    elif after.startswith(("//", "/*", "#")):
        fix = "remove the comment"
    elif after.startswith("```"):
        fix = "remove the Markdown code fence"
    elif after.startswith(("'", "\u201c")):
        fix = "use straight double quotes"
    elif not after or error.msg.startswith("Unterminated") or error.doc[error.pos :] == "\n":
        fix = "it ends too early, so complete it or export it again"
    else:
        fix = f"correct the text at {after!r}"
    return f"broken JSON at column {error.colno} ({error.msg.removesuffix(' at')}); {fix}"
