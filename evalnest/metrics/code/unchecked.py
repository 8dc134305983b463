"""A stand-in for a check that a case has and that cannot run, so that the case does not pass without it."""

from evalnest.metrics.code.scoring import NOTHING, ScoreFactory
from evalnest.model.metric import Check


def unchecked(what: str, *, name: str = "unchecked") -> Check:
    """Never measured. Loaders and exports write `unchecked:WHAT` for a check that they cannot carry over."""
    score = ScoreFactory(name).not_measured(
        f"the case's check {what} cannot run here; replace unchecked:{what} in its metrics, or remove it"
    )
    return Check(name, lambda item: score, what, reads=NOTHING)
