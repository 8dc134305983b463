"""Gates: the limits that a run must meet, and the findings on them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from attrs import Attribute, astuple, evolve, field, frozen

from evalnest.formatting import line
from evalnest.model import UsageError, Verdict
from evalnest.model.score import decide
from evalnest.stats.metrics import CASE_SOURCE, source_of
from evalnest.stats.tally import Example

ENDINGS = {Verdict.PASS: "passed", Verdict.FAIL: "failed", Verdict.INCONCLUSIVE: "is inconclusive"}
_LINE = 200
_VERSION_OR_NUMBER = re.compile(r"@[0-9a-f]{8}(?=:)|#\d+$").sub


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
        if not isinstance(limits, Gate) or limits != limits.own_limits():
            raise UsageError(f"metrics[{name!r}] must be a Gate with only limits, such as Gate(min_mean=0.8)")


def _check_tags(_gate: object, _option: object, tags: object) -> None:
    if not isinstance(tags, Mapping):
        raise UsageError(f"tags={tags!r} is not a mapping; write {{'TAG': Gate(min_pass_rate=1.0)}}")
    for tag, limits in tags.items():
        if not isinstance(tag, str):
            raise UsageError(f"the tag {tag!r} is not text; write {str(tag)!r}")
        if not isinstance(limits, Gate) or limits.tags or limits.each_tag or limits.each_agent:
            raise UsageError(
                f"tags[{tag!r}] must be a Gate of limits and metrics, such as Gate(min_mean=0.8)"
            )


class Limit(NamedTuple):
    """One figure that a gate sets a minimum for."""

    measure: Literal["pass rate", "mean", "coverage"]
    minimum: float
    metric: str | None = None
    """As the gate names it. None stands for the items' verdicts, or for the mean over the metrics."""
    tag: str | None = None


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
    """Limits on single metrics, by `source:metric` or by a name that only one source has, for each use."""
    tags: "Mapping[str, Gate]" = field(factory=dict, validator=_check_tags)
    """Limits on the items that have a tag."""
    each_agent: bool = False
    """Each agent of a workflow must meet the limits too, on its own parts."""
    each_tag: bool = False
    """The items of each tag must meet the limits too, unless `tags` gives that tag its own."""

    @property
    def sets_quality(self) -> bool:
        """Whether a pass rate or a mean is set anywhere."""
        own = self.min_pass_rate is not None or self.min_mean is not None
        parts = [*self.metrics.values(), *self.tags.values()]
        return own or any(limits.sets_quality or limits == Gate() for limits in parts)

    def own_limits(self) -> "Gate":
        return Gate(min_pass_rate=self.min_pass_rate, min_mean=self.min_mean, min_coverage=self.min_coverage)

    def limits(self, run_tags: Iterable[str] = ()) -> list[Limit]:
        """Every limit, with the defaults written out. `each_tag` repeats the run's for each of `run_tags`."""
        whole = list((self if self.sets_quality else evolve(self, min_pass_rate=1.0))._limits(None))
        named = [limit for tag, part in self.tags.items() for limit in part._or_default()._limits(tag)]
        others = [tag for tag in run_tags if tag not in self.tags] if self.each_tag else []
        return [*whole, *named, *[limit._replace(tag=tag) for tag in others for limit in whole]]

    def validate(self, keys: Iterable[str], unnamed_sources: Collection[str] = ()) -> None:
        """Raise `UsageError` if a metric is not among `keys`. It can be called before a run."""
        keys = list(keys)
        for limit in self.limits():
            if limit.metric is not None:
                find_keys(limit.metric, keys, unnamed_sources)

    def _or_default(self) -> "Gate":
        return Gate(min_pass_rate=1.0) if self == Gate() else self

    def _limits(self, tag: str | None, metric: str | None = None) -> Iterator[Limit]:
        if self.min_pass_rate is not None:
            yield Limit("pass rate", self.min_pass_rate, metric, tag)
        if self.min_mean is not None:
            yield Limit("mean", self.min_mean, metric, tag)
        if self.min_coverage is not None:
            yield Limit("coverage", self.min_coverage, metric, tag)
        for name, part in self.metrics.items():
            yield from part._or_default()._limits(tag, name)


def find_keys(name: str, keys: Collection[str], unnamed_sources: Collection[str] = ()) -> list[str]:
    """The keys that a limit on `name` covers.

    A bare name stands for every use of the metric in its source, and in a service's earlier versions of that.
    So does a key of the cases' own checks, which are numbered only by their order in each case.
    """
    if _VERSION_OR_NUMBER("", name) != name or (name in keys and source_of(name) != CASE_SOURCE):
        return [find_key(name, keys, unnamed_sources)]
    stems = {key: _VERSION_OR_NUMBER("", key) for key in keys}
    stem = find_key(name, dict.fromkeys(stems.values()), unnamed_sources)
    return [key for key in keys if stems[key] == stem] or [stem]


def find_key(name: str, keys: Collection[str], unnamed_sources: Collection[str] = ()) -> str:
    """Resolve `name` to a `source:metric` key. A source in `unnamed_sources` may have any metric."""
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


@frozen
class Finding:
    """The verdict on one limit, with a few of the items that missed it."""

    verdict: Verdict
    text: str
    examples: tuple[Example, ...] = ()
    scope: Mapping[str, str] | None = field(default=None, eq=False)
    """Where the text counts verdicts, the `metric`, `tag` or `agent` that they are of, if any."""


@frozen
class GateResult:
    """One finding per limit. The verdict is the worst of theirs."""

    findings: tuple[Finding, ...]
    gate: Gate | None = field(default=None, eq=False)
    """The gate that was checked, if one was given."""

    @property
    def verdict(self) -> Verdict:
        seen = {finding.verdict for finding in self.findings}
        return decide(passes_at_worst=seen == {Verdict.PASS}, passes_at_best=Verdict.FAIL not in seen)

    def explain(self, subject: str = "evaluation") -> str:
        """A few lines on the limits that were not met."""
        lines = [f"The {subject} {ENDINGS[self.verdict]}"]
        for finding in self.findings:
            if finding.verdict is not Verdict.PASS:
                lines.append(f"  {line(finding.text, _LINE)}")
                for each in finding.examples:
                    lines.append(f"    {line(': '.join(filter(None, astuple(each))), _LINE)}")
        return "\n".join(lines)
