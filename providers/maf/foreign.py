"""Any MAF evaluator as one of ours: a source or, through `as_metric`, a weighted leaf."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import agent_framework as maf
import anyio
from attrs import define

from evalnest.kernel import run_on_asyncio
from evalnest.model import Answers, Item, Score, UsageError
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import error_score
from evalnest.providers.hosted.inputs import check_limits, lacking, to_needs
from evalnest.providers.hosted.scale import Scale, check_scales
from evalnest.providers.maf.items import write_item
from evalnest.providers.maf.reading import item_results, left_out, read_scores

MAX_SINGLE_CALLS = 16
_TOOL_CHECKS = {
    "tool_called": ("tool_calls",),
    "tool_calls_present": ("tool_calls", "expected_calls"),
    "tool_call_args_match": ("tool_calls", "expected_calls"),
}
"""What MAF's own checks need. They fail an item with no record of calls, and pass one with no expectation."""

Answer = Score | Mapping[str, Score]
Check = Callable[[maf.EvalItem], Any]


def from_maf_evaluator(
    evaluator: maf.Evaluator | Check | Sequence[Check],
    *,
    name: str | None = None,
    metrics: Iterable[str] = (),
    scales: Mapping[str, Scale] | None = None,
    needs: str | Iterable[str] = "response",
    in_order: bool = False,
    batch_size: int = 100,
    batch_wait: float = 0.5,
) -> "ForeignEvaluator":
    """An evaluator for evalnest, made from a MAF evaluator, one check or a list of checks.

    `scales` declares its scores' scales by name, and `metrics` names the scores that every item must get.
    An item that lacks one of `needs` is not measured. Where results do not tell which item they belong to,
    items are sent one at a time, unless `in_order` vouches for their order. Misuse raises `UsageError`.
    """
    check_limits(batch_size, batch_wait)
    check_scales(scales := scales or {})
    evaluator, needs = (
        evaluator if isinstance(evaluator, maf.Evaluator) else _local(evaluator),
        to_needs(needs),
    )
    return ForeignEvaluator(
        evaluator=evaluator,
        scales=scales,
        needs=needs,
        in_order=in_order,
        name=name or evaluator.name,
        metrics=(metrics,) if isinstance(metrics, str) else tuple(metrics),
        batch_size=batch_size,
        batch_wait=batch_wait,
        fingerprint=fingerprint([evaluator, getattr(evaluator, "__dict__", None), scales, needs]),
    )


@define(eq=False, repr=False, kw_only=True, slots=False)
class ForeignEvaluator:
    """What `from_maf_evaluator` returns."""

    _evaluator: maf.Evaluator
    _scales: Mapping[str, Scale]
    _needs: tuple[str, ...]
    _in_order: bool
    name: str
    metrics: tuple[str, ...]
    batch_size: int
    batch_wait: float
    fingerprint: str
    timeout: float = 300.0

    async def evaluate(self, items: Sequence[Item], /) -> Answers:
        """MAF needs asyncio, so from trio the evaluator runs on a private asyncio loop."""
        answers: dict[str, Answer] = {}
        sent: dict[str, maf.EvalItem] = {}
        for item in items:
            try:
                if missing := lacking(item, self._needs):
                    answers[item.id or ""] = missing
                else:
                    sent[item.id or ""] = write_item(item)
            except Exception as error:
                answers[item.id or ""] = error_score(error, self.name)
        if sent:
            await run_on_asyncio(partial(self._ask, sent, answers))
        if isinstance(self._evaluator, maf.LocalEvaluator):
            answers = {item.id or "": _screened(item, answers[item.id or ""]) for item in items}
        return {
            id: dict.fromkeys(self.metrics, answer) if isinstance(answer, Score) and self.metrics else answer
            for id, answer in answers.items()
        }

    async def _ask(self, sent: Mapping[str, maf.EvalItem], answers: dict[str, Answer]) -> None:
        try:
            results = await self._evaluator.evaluate(list(sent.values()), eval_name=self.name)
            paired = self._pair(list(sent.values()), list(item_results(results)))
        except Exception as error:
            answers.update(dict.fromkeys(sent, error_score(error, self.name)))
            return
        if paired is None:
            await self._ask_singly(sent, answers)
            return
        for index, id in enumerate(sent):
            found = paired.get(index)
            answers[id] = left_out(results) if found is None else read_scores(results, found, self._scales)

    async def _ask_singly(self, sent: Mapping[str, maf.EvalItem], answers: dict[str, Answer]) -> None:
        self.batch_size = 1  # so that later items are not scored twice
        waiting = iter(sent.items())

        async def work() -> None:
            for id, item in waiting:
                await self._ask({id: item}, answers)

        async with anyio.create_task_group() as tasks:
            for _ in range(MAX_SINGLE_CALLS):
                tasks.start_soon(work)

    def _pair(
        self, items: Sequence[maf.EvalItem], results: Sequence[maf.EvalItemResult]
    ) -> dict[int, maf.EvalItemResult] | None:
        """The results by their item's index, or None where they cannot be told apart."""
        if len(items) == 1 or not results:
            return dict(enumerate(results)) if len(results) == 1 else {}
        listed = all(result.item_id for result in results)
        if self._in_order and listed and len(results) == len(items):
            return dict(enumerate(results))
        texts = [(item.query, item.response) for item in items]
        counts = Counter(texts)
        owners = {text: index for index, text in enumerate(texts) if counts[text] == 1}
        by_text = [owners.get((result.input_text, result.output_text)) for result in results]  # type: ignore[arg-type]  # None matches nothing
        numbers = {str(index): index for index in range(len(items))}
        by_id = [numbers.get(result.item_id) for result in results]
        # Ids that count from 1, or that were given after an item was dropped, would pair wrongly.
        numbered = 0 in by_id and all(owner in (None, id) for owner, id in zip(by_text, by_id, strict=True))
        for indices in (by_text, by_id) if numbered else (by_text,):
            paired = {i: result for i, result in zip(indices, results, strict=True) if i is not None}
            if len(paired) == len(results):
                return paired
        return None


def _screened(item: Item, answer: Answer) -> Answer:
    if isinstance(answer, Score):
        return answer
    return {
        name: lacking(item, _TOOL_CHECKS.get(name.partition("#")[0], ())) or score
        for name, score in answer.items()
    }


def _local(checks: Any) -> maf.Evaluator:
    listed = list(checks) if isinstance(checks, list | tuple) else [checks]
    if not listed or not all(map(callable, listed)):
        raise UsageError(f"{checks!r:.80} is no MAF evaluator, check or list of checks")
    return maf.LocalEvaluator(*listed)
