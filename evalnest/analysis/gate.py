"""What a run must reach in order to pass."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from attrs import Attribute, field, frozen

from evalnest.model import UsageError


def check_share(name: str, given: object) -> None:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= 1:
        raise UsageError(f"{name}={given!r} is not a number in 0..1; a percentage such as 5% is written 0.05")


def _check_limit(_gate: object, option: "Attribute[Any]", limit: object) -> None:
    if limit is not None:
        check_share(option.name, limit)


def _check_metrics(_gate: object, _option: object, metrics: object) -> None:
    if not isinstance(metrics, Mapping):
        raise UsageError(f"metrics={metrics!r} is not a mapping; write {{'NAME': Gate(min_mean=0.8)}}")
    for name, limits in metrics.items():
        if not isinstance(limits, Gate) or limits.metrics or limits.each_agent:
            raise UsageError(f"metrics[{name!r}] must be a Gate with only limits, such as Gate(min_mean=0.8)")


@frozen(kw_only=True)
class Gate:
    """Limits on a run. Where no pass rate and no mean is set, every item must pass.

    A limit passes if it holds however the unknown scores turn out, fails if it fails however they turn
    out, and is otherwise inconclusive. Low coverage is not the agent's fault, so it is inconclusive too.
    """

    min_pass_rate: float | None = field(default=None, validator=_check_limit)
    min_mean: float | None = field(default=None, validator=_check_limit)
    min_coverage: float | None = field(default=None, validator=_check_limit)
    metrics: "Mapping[str, Gate]" = field(factory=dict, validator=_check_metrics)
    """Limits on single metrics, by `source:metric` or by a name that only one source has."""
    each_agent: bool = False
    """Each agent of a workflow must meet the limits too, on its own parts."""

    @property
    def sets_quality(self) -> bool:
        """Whether a pass rate or a mean is set anywhere."""
        own = self.min_pass_rate is not None or self.min_mean is not None
        return own or any(limits.sets_quality or limits == Gate() for limits in self.metrics.values())

    def validate(self, keys: Iterable[str], unnamed_sources: Collection[str] = ()) -> None:
        """Raise `UsageError` if a metric is not among `keys`. It can be called before a run."""
        keys = list(keys)
        for name in self.metrics:
            find_key(name, keys, unnamed_sources)


def find_key(name: str, keys: Collection[str], unnamed_sources: Collection[str] = ()) -> str:
    """The key that `name` stands for. A source whose metrics are not known might hold any name."""
    if name in keys:
        return name
    found = [key for key in keys if key.partition(":")[2] == name]
    if len(found) > 1:
        raise UsageError(f"metric {name!r} is in several sources; write {' or '.join(found)}")
    if found:
        return found[0]
    source, colon, _ = name.partition(":")
    if colon and source in unnamed_sources:
        return name
    if not colon and unnamed_sources:
        return f"{min(unnamed_sources)}:{name}"
    raise UsageError(f"there is no metric {name!r}; the metrics are {', '.join(keys) or 'none'}")
