"""A run's report, its summary and its renderers."""

from evalnest.analysis.gate import Gate
from evalnest.reports.report import Report
from evalnest.stats.tally import Tally

__all__ = ["Gate", "Report", "Tally"]
