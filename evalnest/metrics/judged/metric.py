"""The judged metric, and the jury that scores it. A single judge is treated as a jury of one."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import cast

from attrs import Factory, evolve, field, frozen

from evalnest.llm.client import NO_USAGE, ModelCallFailed, ModelClient
from evalnest.llm.judge import Judge
from evalnest.metrics.judged.rubrics import Input, Rubric
from evalnest.metrics.judged.scorer import RubricScorer, Vote, gather
from evalnest.metrics.judged.screening import screen
from evalnest.model import Evidence, Item, Provenance, Score, Share, Strategy, UsageError, Verdict
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import Ask, Judged
from evalnest.model.rollup import roll_up

MAX_REPLY_KEPT = 20_000
"""The most characters of an unusable reply that its score keeps."""


def _judges(given: Judge | Iterable[Judge]) -> tuple[Judge, ...]:
    judges = tuple(given) if isinstance(given, list | tuple) else (given,)
    for judge in judges or [None]:
        if not isinstance(judge, Judge):
            kind = type(judge).__name__  # not its repr, which may hold a key
            raise UsageError(f"a judge is needed, such as OpenAIJudge('gpt-4o-mini'), and got a {kind}")
    return cast(tuple[Judge, ...], judges)


@frozen
class Jury:
    """Several judges, or several `samples` of each, whose median decides. Use it wherever a judge goes.

    A pass takes more than half of all the votes. A lost vote is unknown: the verdict stands only if it
    would hold whichever way that vote went.
    """

    judges: tuple[Judge, ...] = field(converter=_judges)
    samples: int = field(default=1, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.samples, int) or self.samples < 1:
            raise UsageError(f"samples={self.samples!r} must be a whole number, at least 1")

    def check(self) -> None:
        """Raise `UsageError` if one of its judges lacks a setting."""
        for judge in self.judges:
            judge.check()

    def load(self) -> None:
        for judge in self.judges:
            with suppress(Exception):  # its first call raises the same error, and reports it
                judge.load()

    def client(self, judge: Judge, timeout: float) -> ModelClient:
        """The client for one of its judges."""
        return ModelClient(judge, timeout)

    @asynccontextmanager
    async def open(self, *, timeout: float, combine: bool) -> AsyncIterator[Ask]:
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(self.client(judge, timeout)) for judge in self.judges]
            scorers = [
                RubricScorer(client, n, combine=combine) for n, client in enumerate(clients * self.samples)
            ]

            async def ask(item: Item, leaves: Sequence[Judged]) -> Sequence[Score]:
                rubrics = [cast(JudgedMetric, leaf).rubric for leaf in leaves]
                distinct = list(dict.fromkeys(rubrics))
                ballots = await gather(lambda scorer: scorer.score(item, distinct), scorers)
                scores, billed = [], set[Rubric]()
                for rubric in rubrics:
                    votes = [
                        _to_score(rubric, scorer.model, ballot[rubric], billed=rubric in billed)
                        for scorer, ballot in zip(scorers, ballots, strict=True)
                    ]
                    scores.append(votes[0] if len(votes) == 1 else _median(rubric, votes))
                    billed.add(rubric)
                return scores

            yield ask


AnyJudge = Judge | Jury


def _jury(given: AnyJudge) -> Jury:
    return given if isinstance(given, Jury) else Jury(given)


@frozen(eq=False)
class JudgedMetric(Judged):
    """A rubric put to a judge."""

    rubric: Rubric
    jury: Jury = field(converter=_jury)
    name: str = field(init=False, default=Factory(lambda self: self.rubric.name, takes_self=True))

    @property
    def panel(self) -> Jury:
        return self.jury

    @property
    def sees_reference(self) -> bool:
        return Input.EXPECTED_OUTPUT in self.rubric.evidence

    def screen(self, item: Item) -> Score | None:
        return screen(self.rubric, item)

    @property
    def fingerprint(self) -> str:
        rubric = self.rubric
        wording = fingerprint([rubric.question, rubric.levels, rubric.needs, rubric.sees])
        judges = ", ".join(judge.fingerprint for judge in self.jury.judges * self.jury.samples)
        return f"{self.name}(version {rubric.version}, {wording}, {rubric.threshold}, {judges})"


def judged(rubric: Rubric, judge: AnyJudge, threshold: float | None = None) -> JudgedMetric:
    return JudgedMetric(rubric if threshold is None else evolve(rubric, threshold=threshold), judge)


def _to_score(rubric: Rubric, model: str, vote: Vote, *, billed: bool) -> Score:
    """`billed` says that an earlier leaf with this rubric already carries the usage."""
    usage = NO_USAGE if billed and vote.usage else vote.usage
    provenance = Provenance(model=model, rubric_version=rubric.version, usage=usage, cached=vote.cached)
    outcome = vote.outcome
    if isinstance(outcome, ModelCallFailed):
        return Score.skipped(
            outcome.cause,
            outcome.why,
            name=rubric.name,
            threshold=rubric.threshold,
            provenance=provenance,
            evidence=[Evidence("the judge's reply", _shortened(vote.reply))] if vote.reply else [],
        )
    value = (outcome.level - 1) / (len(rubric.levels) - 1)
    return Score(value, outcome.reason, name=rubric.name, threshold=rubric.threshold, provenance=provenance)


def _shortened(reply: str) -> str:
    half = MAX_REPLY_KEPT // 2
    return reply if len(reply) <= MAX_REPLY_KEPT else f"{reply[:half]}\n[...]\n{reply[-half:]}"


def _median(rubric: Rubric, votes: Sequence[Score]) -> Score:
    """The usage stays on the votes, so that a sum over the tree counts it once."""
    named = [evolve(vote, name=f"vote_{number}") for number, vote in enumerate(votes, 1)]
    shares = [Share()] * len(votes)
    score = roll_up(rubric.name, named, shares, threshold=rubric.threshold, strategy=Strategy.WEIGHTED_MEDIAN)
    models = dict.fromkeys(vote.provenance.model or "" for vote in votes if vote.provenance)
    provenance = Provenance(model=", ".join(models), rubric_version=rubric.version)
    if not score.coverage:
        return evolve(score, provenance=provenance)
    tally = f"{sum(vote.verdict is Verdict.PASS for vote in votes)} of {len(votes)} votes passed"
    deciding = next((vote.reason for vote in votes if vote.value == score.low), "")
    return evolve(
        score, reason="; ".join(filter(None, [tally, score.reason, deciding])), provenance=provenance
    )
