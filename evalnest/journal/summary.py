"""The figures of a set of items. A journal stores them block by block, and a reader adds the blocks up."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Self

from attrs import astuple, define, evolve

from evalnest.model import ItemResult, Outcome, SourceResult, codec
from evalnest.stats.tally import Tally


@define
class OutcomeCounts:
    """How one source has fared."""

    scored: int = 0
    skipped: int = 0
    sampled_out: int = 0
    pending: int = 0
    last_error: str | None = None
    run_id: str | None = None
    report_url: str | None = None

    def count(self, outcome: Outcome | None) -> None:
        if outcome is None:
            self.pending += 1
        elif not outcome.weight:
            self.sampled_out += 1
        else:
            if outcome.leaves is None:
                self.scored += 1
            else:
                self.skipped += 1
                self.last_error = next(_losses(outcome), self.last_error)
            if not (self.run_id or self.report_url):
                self.run_id, self.report_url = _hosted_run(outcome)

    def merge(self, later: "OutcomeCounts") -> None:
        self.scored += later.scored
        self.skipped += later.skipped
        self.sampled_out += later.sampled_out
        self.pending += later.pending
        self.last_error = later.last_error or self.last_error
        if not (self.run_id or self.report_url):
            self.run_id, self.report_url = later.run_id, later.report_url

    def describe(self, source: SourceResult) -> SourceResult:
        return evolve(
            source,
            scored=self.scored,
            skipped=self.skipped,
            sampled_out=self.sampled_out,
            pending=self.pending,
            last_error=self.last_error,
            run_id=self.run_id,
            report_url=self.report_url,
        )


class Summary:
    def __init__(self) -> None:
        self.tally = Tally()
        self.sources: defaultdict[str, OutcomeCounts] = defaultdict(OutcomeCounts)
        self.size = 0

    def add(self, result: ItemResult, outcomes: Mapping[str, Outcome | None]) -> None:
        self.size += 1
        self.tally.add(result)
        for name, outcome in outcomes.items():
            self.sources[name].count(outcome)

    def merge(self, later: "Summary") -> None:
        self.size += later.size
        self.tally.merge(later.tally)
        for name, counts in later.sources.items():
            self.sources[name].merge(counts)

    def to_json(self) -> str:
        sources = {name: astuple(counts) for name, counts in self.sources.items()}
        return json.dumps(
            {"size": self.size, "sources": sources, "tally": self.tally.to_data()}, separators=(",", ":")
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        summary, data = cls(), codec.parse(text)
        summary.size, summary.tally = data["size"], Tally.from_data(data["tally"])
        summary.sources.update({name: OutcomeCounts(*counts) for name, counts in data["sources"].items()})
        return summary


def _losses(outcome: Outcome) -> Iterator[str]:
    for scores in (outcome.scores, *(outcome.agents or {}).values()):
        for top in scores.values():
            yield from (score.reason for score in top.walk() if score.cause is not None)


def _hosted_run(outcome: Outcome) -> tuple[str | None, str | None]:
    for top in outcome.scores.values():
        if top.provenance is not None or top.children:
            for score in top.walk():
                if (origin := score.provenance) and (origin.run_id or origin.report_url):
                    return origin.run_id, origin.report_url
    return None, None
