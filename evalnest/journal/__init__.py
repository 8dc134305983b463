"""The crash-safe, hash-chained record of a run, on SQLite."""

from evalnest.journal.format import Chain, Manifest, Record, journal_file
from evalnest.journal.labels import Label, add_label, load_labels, remove_label
from evalnest.journal.reader import BrokenChain, JournalReader, StoredItem
from evalnest.journal.writer import JournalWriter, run_record

__all__ = [
    "BrokenChain",
    "Chain",
    "JournalReader",
    "JournalWriter",
    "Label",
    "Manifest",
    "Record",
    "StoredItem",
    "add_label",
    "journal_file",
    "load_labels",
    "remove_label",
    "run_record",
]
