"""Stand-ins for tests. They answer from a script and judge nothing."""

from evalnest.testing.evals import EvalsService
from evalnest.testing.judge import ScriptedJudge
from evalnest.testing.replies import Completion, Delay, Drop, Fault, Hang, Raw, Request, Verdicts
from evalnest.testing.server import LoopbackServer

__all__ = [
    "Completion",
    "Delay",
    "Drop",
    "EvalsService",
    "Fault",
    "Hang",
    "LoopbackServer",
    "Raw",
    "Request",
    "ScriptedJudge",
    "Verdicts",
]
