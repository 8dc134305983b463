"""What a converter is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from attrs import define, field

from evalnest.datasets.inputs import File
from evalnest.datasets.syntax.json_text import read_json_file
from evalnest.model import Case, Item
from evalnest.transcripts.coerce import Fields, fields_of, several


@define
class DocumentSource:
    path: Path
    alone: bool
    """Whether this is the only input, so that its ids need no prefix."""
    wants_cases: bool
    note: Callable[[str], None]
    """Tells the user, once, of something in the file that is not used."""
    inputs: Mapping[Path, Collection[str]]
    """The names of all the files that are being loaded, by their resolved folder."""
    _beside: dict[str, dict[str, Fields]] = field(factory=dict)

    def unchecked(self, what: str) -> str:
        """The stand-in for a check that has no equal here. Its case cannot pass while it has it."""
        self.note(f"{what} cannot be checked here; its cases cannot pass until you replace unchecked:{what}")
        return f"unchecked:{what}"

    def inputs_in(self, folder: str) -> Collection[str]:
        """The names of the files that are being loaded from a folder, relative to this file's."""
        return self.inputs.get((self.path.parent / folder).resolve(), ())

    def beside(self, pattern: str, key: str) -> dict[str, Fields]:
        """The records of the JSON files that match, in this file's folder, by their value of `key`."""
        if pattern not in self._beside:
            files = [File(path, path.name) for path in sorted(self.path.parent.glob(pattern))]
            records = [fields_of(record) for file in files for record in read_json_file(file)]
            self._beside[pattern] = {str(record.get(key)): record for record in records}
        return self._beside[pattern]


class ForeignRecord(dict[str, Any]):
    """One run or case as its tool wrote it, which `--field` paths lead into, and how to convert it."""

    def __init__(self, record: Any, convert: Callable[..., Item | Case], *more: Any) -> None:
        super().__init__(fields_of(record))
        self.convert = partial(convert, fields_of(record), *more)
        self.line: int | None = None


def members(value: Any) -> list[Fields]:
    return [fields_of(member) for member in several(value)]


def snake_or_camel(record: Any, name: str) -> Any:
    """A field of Google's, who write `user_content` from Python and `userContent` over HTTP."""
    fields = fields_of(record)
    if name in fields:
        return fields[name]
    head, *rest = name.split("_")
    return fields.get(head + "".join(map(str.title, rest)))


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
