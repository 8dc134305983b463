from .calibration import Calibration
from .comparison import Comparison, compare
from .difference import CaseChange, Difference
from .estimates import Estimate
from .figures import Breakdown, Figures
from .findings import Finding, GateResult
from .gate import Gate
from .report import Report
from .tally import Tally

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
