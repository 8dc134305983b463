"""Small builders of results and reports."""

from evalnest.model import Cause, Item, Outcome, RunInfo, Score, SourceResult
from evalnest.model.results import conclude
from evalnest.reports import Report

LOST = Score.skipped(Cause.OUTAGE, "the judge is down")
NOT_APPLICABLE = Score.not_applicable("no calls")


def result(scores, *, optional=(), **fields):
    """`scores` maps keys to numbers or Scores; a lone one is `local:good`."""
    by_source = {}
    for key, score in (scores if isinstance(scores, dict) else {"local:good": scores}).items():
        by_source.setdefault(key.partition(":")[0], {})[key] = (
            score if isinstance(score, Score) else Score(score)
        )
    return conclude(Item(**fields), {name: Outcome(found) for name, found in by_source.items()}, optional)


def crash(*keys, **fields):
    lost = Score.not_measured("the agent failed")
    return result(dict.fromkeys(keys or ["local:good"], lost), error="RuntimeError: boom", **fields)


def report(results, *, complete=True, optional=(), gate=None):
    """Anything that is not yet a result becomes one, with its position as its id."""
    results = [
        each if hasattr(each, "scores") else result(each, id=str(index), optional=optional)
        for index, each in enumerate(results)
    ]
    names = dict.fromkeys(key.partition(":")[0] for each in results for key in each.scores)
    sources = {name: SourceResult(name=name, required=name not in optional) for name in names}
    return Report(results, sources, RunInfo(complete=complete), gate=gate)


def repeated(cases):
    return report([result(score, case=case) for case, scores in cases.items() for score in scores])
