"""Where a source's jobs are at any moment. It lives outside the actors, so no crash can lose a job."""

from collections import deque
from collections.abc import Iterable
from typing import cast

from evalnest.actors.circuit import DefaultBreaker
from evalnest.actors.messages import Job, Settle, ToReporter
from evalnest.actors.plan import Plan
from evalnest.kernel import Ref, Signal
from evalnest.model import Cause, Score
from evalnest.model.splitting import agent_views

MAX_LOOKAHEAD = 256


class Desk:
    """A job is in `backlog`, then in `granted`, then settled. It leaves only by reaching the reporter."""

    def __init__(self, plan: Plan, reporter: Ref[ToReporter], *, live: bool = False) -> None:
        self.plan, self.reporter, self.live = plan, reporter, live
        self.breaker = plan.source.breaker or DefaultBreaker()
        self.backlog: deque[Job] = deque()
        self.granted: set[Job] = set()
        self.window = plan.width
        """How many jobs may be granted at once. It widens while jobs are quick, so that hops are shared."""
        self.last_call = False
        self.changed = Signal()
        self._settled: list[Job] = []

    @property
    def idle(self) -> bool:
        return not (self.backlog or self.granted or self._settled)

    def grant(self, count: int) -> list[Job]:
        jobs = [self.backlog.popleft() for _ in range(min(count, len(self.backlog)))]
        self.granted.update(jobs)
        return jobs

    def give_back(self, job: Job) -> None:
        self._take_back(job)
        self.backlog.appendleft(job)

    def settle(self, job: Job) -> None:
        """Every slot of the job must be filled."""
        job.outcome = self.plan.outcome(cast("list[Score]", job.leaves), job.agents, job.weight)
        self._take_back(job)
        self._settled.append(job)

    def skip(self, jobs: Iterable[Job], cause: Cause, why: str) -> None:
        """Settle jobs now, keeping whatever was measured."""
        skipped = self.plan.skipped_leaves(cause, why)
        for job in jobs:
            job.agents = tuple(agent_views(job.item))
            lost = skipped * (1 + len(job.agents))
            job.leaves = [known or gap for known, gap in zip(job.leaves or lost, lost, strict=True)]
            self.settle(job)

    def skip_all(self, cause: Cause, why: str) -> None:
        self.grant(len(self.backlog))
        self.skip(sorted(self.granted, key=lambda job: job.key), cause, why)

    def adapt(self, quick: bool) -> None:
        wanted = self.window * 2 if quick else self.window // 2
        self.window = max(self.plan.width, min(wanted, MAX_LOOKAHEAD))

    async def report(self) -> None:
        """Send on what has settled. If cancelled, it stays here for the next call."""
        if self._settled:
            jobs, self._settled = self._settled, []
            try:
                await self.reporter.send(Settle(self.plan.name, jobs))
            except BaseException:
                self._settled += jobs
                raise
        self.changed.notify()

    def _take_back(self, job: Job) -> None:
        self.granted.discard(job)
        permit, job.permit = job.permit, None
        if permit is None:
            return
        if job.fault is not None:
            self.breaker.failed(permit, job.fault)
        elif job.answered:
            self.breaker.succeeded(permit)
        elif permit.probe:
            self.breaker.unused(permit)
