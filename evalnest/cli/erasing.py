"""Which items the command `erase` takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from evalnest.journal import JournalReader
from evalnest.journal.bodies import ERASED
from evalnest.model import Item
from evalnest.model.paths import metadata_values
from evalnest.model.redaction import map_text


class ItemsToErase:
    """Tells whether an item matches any of the options, and keeps those that have matched none."""

    def __init__(self, given: Mapping[str, Sequence[str]]) -> None:
        self._wanted = [(option, value) for option, values in given.items() for value in values]
        self.unmatched = self._wanted
        if not self._wanted:
            raise click.UsageError("say what to erase, with --id, --case, --tag, --metadata or --text")
        if any(not value.strip() for _, value in self._wanted):
            raise click.UsageError("an option is empty, as from an unset shell variable; nothing was erased")
        for pair in given["metadata"]:
            if not pair.partition("=")[2].strip():
                raise click.UsageError(f"--metadata {pair} has no value; write PATH=VALUE")

    def __call__(self, item: Item) -> bool:
        texts = _texts(item) if any(option == "text" for option, _ in self._wanted) else []
        found = {each for each in self._wanted if _matches(item, texts, *each)}
        self.unmatched = [each for each in self.unmatched if each not in found]
        return bool(found)


def matching_ids(folder: Path, selection: ItemsToErase) -> list[str]:
    """What an erasure would take, which includes the other turns of a conversation."""
    reader = JournalReader(folder)
    positions = {at for at, item in reader.history() if item.unreadable != ERASED and selection(item)}
    return [str(each.item.id) for each in reader.items() if each.key[0] in positions]


def _matches(item: Item, texts: Sequence[str], option: str, value: str) -> bool:
    if option == "text":
        return any(value.casefold() in text for text in texts)
    if option == "tag":
        return value in item.tags
    if option == "metadata":
        path, _, wanted = value.partition("=")
        return any(_is_written_as(each, wanted) for each in metadata_values(item.metadata, path))
    name = item.id if option == "id" else item.case
    return name is not None and value in (name, name.rpartition("/turn-")[0])


def _is_written_as(value: object, text: str) -> bool:
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    # A data frame writes a column of ids as 42.0 once one of them is missing.
    return text == str(value) or (isinstance(value, float) and f"{text}.0" == str(value))


def _texts(item: Item) -> list[str]:
    """What redaction would see: the keys of the user's data, but not our own words, such as a role."""
    texts = []

    def note(text: str) -> str:
        texts.append(text.casefold())
        return text

    map_text(item, note)
    return texts
