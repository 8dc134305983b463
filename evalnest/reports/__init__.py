"""The numbers of a run, the verdict that they allow, and the forms in which they are shown."""

from evalnest.reports.calibration import Calibration
from evalnest.reports.comparison import Comparison, compare
from evalnest.reports.difference import CaseChange, Difference
from evalnest.reports.estimates import Estimate
from evalnest.reports.figures import Breakdown, Figures
from evalnest.reports.findings import Finding, GateResult
from evalnest.reports.gate import Gate
from evalnest.reports.report import Report
from evalnest.reports.tally import Tally

__all__ = [
    "Breakdown",
    "Calibration",
    "CaseChange",
    "Comparison",
    "Difference",
    "Estimate",
    "Figures",
    "Finding",
    "Gate",
    "GateResult",
    "Report",
    "Tally",
    "compare",
]
