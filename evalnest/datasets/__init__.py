"""Datasets of cases or recorded runs, read from the files that people already have."""

from evalnest.datasets.cases import write_cases
from evalnest.datasets.loading import load_cases, load_items, load_tools

__all__ = ["load_cases", "load_items", "load_tools", "write_cases"]
