"""Matchers for expected arguments whose value is generated: `{"date": match.pattern("^2024-")}`."""

from evalnest.model.matchers import anything, loose, one_of, pattern, predicate, tolerance

__all__ = ["anything", "loose", "one_of", "pattern", "predicate", "tolerance"]
