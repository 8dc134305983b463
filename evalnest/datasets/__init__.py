"""Datasets of cases or recorded runs, read from the files that people already have."""

from evalnest.datasets.loading import LoadedCases, load_cases, load_items, load_tools
from evalnest.datasets.writing import write_cases

__all__ = ["LoadedCases", "load_cases", "load_items", "load_tools", "write_cases"]
