"""Verdicts in the reply cache. Each has its own entry, so adding or removing a metric keeps the others'."""

from collections.abc import Iterable, Mapping

from evalnest.llm.cache import ReplyCache, cache_key, digest
from evalnest.llm.judge import Judge
from evalnest.metrics.judged import evidence
from evalnest.metrics.judged.parsing import read_result
from evalnest.metrics.judged.prompt import SYSTEM
from evalnest.metrics.judged.rubrics import Rubric, RubricResult
from evalnest.model import Item

Keys = Mapping[Rubric, str]


class VerdictCache:
    def __init__(self, replies: ReplyCache, judge: Judge, vote: int) -> None:
        self._replies = replies
        # Taken once, since a function's fingerprint covers variables that its calls may change.
        self._judge = [judge.endpoint, judge.fingerprint, vote, SYSTEM]

    def keys(self, item: Item, rubrics: Iterable[Rubric]) -> Keys:
        """A rubric's key covers only the evidence that it reads."""
        keys, digests = {}, {}
        for rubric in rubrics:
            if rubric.evidence not in digests:
                digests[rubric.evidence] = digest(evidence.render(item, rubric.evidence))
            asked = [rubric.name, rubric.version, rubric.question, rubric.levels]
            keys[rubric] = cache_key(self._judge, asked, digests[rubric.evidence])
        return keys

    async def read(self, keys: Keys) -> dict[Rubric, RubricResult]:
        stored = await self._replies.read(keys.values())
        return {
            rubric: found for rubric, key in keys.items() if (found := read_result(stored.get(key), rubric))
        }

    async def write(self, keys: Keys, results: Mapping[Rubric, RubricResult]) -> None:
        await self._replies.write(
            {keys[rubric]: {"level": each.level, "reason": each.reason} for rubric, each in results.items()}
        )
