"""Judges' limits across a cluster: concurrency is divided among workers, and the cap among shards."""

import uuid
from collections.abc import Mapping, Sequence

from attrs import evolve

from evalnest.actors.plan import Plan
from evalnest.kernel import Signal
from evalnest.llm.account import Account
from evalnest.llm.judge import Judge
from evalnest.metrics.judged.metric import JudgedMetric

MARGIN = 2.0
"""A shard is granted this many times its expected cost, so that it seldom runs out."""


def judges_of(plan: Plan) -> list[Judge]:
    """In the same order in every process."""
    juries = [leaf.jury for _, leaf in plan.slots(JudgedMetric)]
    return list(dict.fromkeys(judge for jury in juries for judge in jury.judges))


class Purse:
    """One judge's money, as the run sees it."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.name = judge, uuid.uuid4().hex
        self.grants: list[float] = []
        self._dearest_job = 0.0
        self._lost_jobs = 0

    @property
    def left(self) -> float:
        """What a lost shard spent is not known, so its jobs count as paid for."""
        cap = self.judge.max_cost or 0.0
        return max(cap - self.judge.spent - self._lost_jobs * self._dearest_job, 0.0)

    def offer(self, jobs: int) -> float | None:
        """What a shard may spend, or None if it must wait. The first shard goes alone, as does the last."""
        wanted = MARGIN * jobs * self._dearest_job
        if wanted and wanted <= self.left - sum(self.grants):
            return wanted
        return None if any(self.grants) else self.left

    def pay(self, cost: float, jobs: int) -> None:
        self.judge.account.spent += cost
        self._dearest_job = max(self._dearest_job, cost / max(jobs, 1))

    def write_off(self, jobs: int) -> None:
        self._lost_jobs += jobs


class Budget:
    """The purses of one run. Sources that share a judge share its purse."""

    def __init__(self) -> None:
        self._purses: dict[Judge, Purse] = {}
        self._freed = Signal()

    def purses(self, plan: Plan) -> list[Purse]:
        return [self._purses.setdefault(judge, Purse(judge)) for judge in judges_of(plan)]

    async def reserve(self, purses: Sequence[Purse], jobs: int) -> dict[str, float]:
        """From all at once, so that two shards never wait for each other."""
        await self._freed.until(lambda: all(purse.offer(jobs) is not None for purse in purses))
        grants = {purse.name: purse.offer(jobs) or 0.0 for purse in purses}
        for purse in purses:
            purse.grants.append(grants[purse.name])
        return grants

    def release(self, purses: Sequence[Purse], grants: Mapping[str, float]) -> None:
        for purse in purses:
            purse.grants.remove(grants[purse.name])
        self._freed.notify()


class Allowance(Account):
    """A shard's own bill. Allowances from one purse are equal, so that they share a worker's slots."""

    def __init__(self, judge: Judge, purse: str, grant: float) -> None:
        self._opening = (judge.max_cost or 0.0) - grant  # so that the cap is reached when the grant is spent
        super().__init__(self._opening)
        self._purse, self._lasting, self.unsupported = purse, judge.account, judge.account.unsupported

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Allowance) and other._purse == self._purse

    def __hash__(self) -> int:
        return hash(self._purse)

    @property
    def rejection(self) -> str | None:
        """It outlasts the shard, or each one would try a wrong key again."""
        return self._lasting.rejection

    def reject(self, reason: str) -> str:
        return self._lasting.reject(reason)

    @property
    def cost(self) -> float:
        return self.spent - self._opening


def ration(plan: Plan, workers: int, grants: Mapping[str, float]) -> list[Allowance]:
    """On a worker: give the plan's judged leaves their part of each judge."""
    parts: dict[Judge, Judge] = {}
    allowances = [
        Allowance(judge, *grant) for judge, grant in zip(judges_of(plan), grants.items(), strict=True)
    ]
    for judge, allowance in zip(judges_of(plan), allowances, strict=True):
        parts[judge] = evolve(judge, concurrency=max(judge.concurrency // workers, 1))
        object.__setattr__(parts[judge], "account", allowance)
    plan.judged = [
        (slot, evolve(leaf, jury=evolve(leaf.jury, judges=[parts[judge] for judge in leaf.jury.judges])))
        if isinstance(leaf, JudgedMetric)
        else (slot, leaf)
        for slot, leaf in plan.judged
    ]
    return allowances
