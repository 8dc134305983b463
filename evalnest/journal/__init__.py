"""The crash-safe, hash-chained record of a run, on SQLite."""

from evalnest.journal.format import Chain, Manifest, Record, journal_file
from evalnest.journal.reader import BrokenChain, JournalReader, StoredItem
from evalnest.journal.writer import JournalWriter, run_record

__all__ = [
    "BrokenChain",
    "Chain",
    "JournalReader",
    "JournalWriter",
    "Manifest",
    "Record",
    "StoredItem",
    "journal_file",
    "run_record",
]
