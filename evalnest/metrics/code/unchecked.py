"""A stand-in for a check that a case has and that cannot run, so that the case does not pass without it."""

from evalnest.metrics.code.scoring import NOTHING, ScoreFactory
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import Check


def unchecked(what: str, *, name: str = "unchecked") -> Check:
    """Never measured. Loaders and exports write `unchecked:WHAT` for a check that they cannot carry over."""
    fix = f"replace unchecked:{what} in its metrics, or remove it"
    if "@" in what:
        fix = f"give the run that metric, with the same code and settings, or {fix}"
    score = ScoreFactory(name).not_measured(f"the case's check {what} cannot run here; {fix}")
    return Check(name, lambda item: score, what, reads=NOTHING)


def version_mark(metric_fingerprint: str) -> str:
    """Follows a stand-in's name. A run that has this very metric needs no stand-in for it."""
    return f"@{fingerprint(metric_fingerprint)[:8]}"
