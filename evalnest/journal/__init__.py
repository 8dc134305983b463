"""The crash-safe, hash-chained record of a run, on SQLite, and the labels that are kept beside it."""

from evalnest.journal.contents import StoredItem
from evalnest.journal.format import BrokenChain, Chain, Loss, Manifest, Record, journal_file, run_record
from evalnest.journal.labels import Label, add_label, load_labels, remove_label
from evalnest.journal.query import ItemFilter
from evalnest.journal.reader import ItemPage, JournalReader
from evalnest.journal.shared import SharedJournal
from evalnest.journal.window import RunSummary
from evalnest.journal.writer import JournalWriter
from evalnest.stats.trend import TrendPoint

__all__ = [
    "BrokenChain",
    "Chain",
    "ItemFilter",
    "ItemPage",
    "JournalReader",
    "JournalWriter",
    "Label",
    "Loss",
    "Manifest",
    "Record",
    "RunSummary",
    "SharedJournal",
    "StoredItem",
    "TrendPoint",
    "add_label",
    "journal_file",
    "load_labels",
    "remove_label",
    "run_record",
]
