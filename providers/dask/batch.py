"""Moving a pipeline's agent calls and scoring to a cluster.

Redaction, splitting, sampling, breakers, deadlines, the ledger and the journal stay in the caller's process,
so they mean what they mean in a local run.
"""

import logging

import trio

from evalnest.actors import EvaluatorActor, Pipeline, RunnerActor
from evalnest.kernel import NotSendable, ProcessRuntime, host_is_trio
from evalnest.kernel.pickling import dump_function
from evalnest.model import Outage, UsageError
from evalnest.model.errors import describe
from evalnest.providers.dask.budget import Budget, judges_of
from evalnest.providers.dask.link import CONNECT_TIMEOUT, PATIENCE, Link, Remote
from evalnest.providers.dask.processes import Processes
from evalnest.providers.dask.shards import Running, Scoring, Work
from evalnest.providers.dask.stages import ClusterEvaluator, ClusterRunner

log = logging.getLogger("evalnest")


class Deployment:
    """Raises `UsageError` if the agent or a source cannot be pickled. Build it on the kernel's loop."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._remotes: dict[str | None, Remote] = {}
        if pipeline.runner is not None:
            local = self._runner
            self._add(None, Running(host_is_trio(), local.agent.original, local.timeout, local.repetitions))
        for name, branch in pipeline.branches.items():
            plan = branch.plan
            runtime = ProcessRuntime() if plan.source.runtime == "process" else plan.source.runtime
            if isinstance(runtime, ProcessRuntime):
                processes = Processes(runtime, list(map(dump_function, plan.functions)), plan.timeout)
                self._add(name, Scoring(host_is_trio(), plan.source, processes))
            elif runtime == "thread":  # any other has a cluster of its own
                self._add(name, Scoring(host_is_trio(), plan.source, None))

    async def move_to(self, link: Link) -> None:
        """Call it before the pipeline runs. Raises `UsageError` if the workers cannot load the code."""
        with trio.move_on_after(CONNECT_TIMEOUT):
            await link.ready()
        if not link.workers:
            log.warning("the cluster has no workers yet; waiting up to %g s for one", PATIENCE)
        workers = len(await link.ready())
        async with trio.open_nursery() as nursery:
            for name, remote in self._remotes.items():
                nursery.start_soon(_try_out, link, remote, name)
        budget, suspects, pipeline = Budget(), trio.Lock(), self._pipeline
        for name, remote in self._remotes.items():
            lanes = {"link": link, "remote": remote, "suspects": suspects, "workers": workers}
            if name is None:
                assert pipeline.runner is not None
                pipeline.runner.behaviour = ClusterRunner(self._runner, **lanes)
                continue
            branch = pipeline.branches[name]
            local = branch.evaluator.behaviour
            assert isinstance(local, EvaluatorActor)
            # A judge with fewer slots than there are workers is called from only that many of them.
            limits = [judge.concurrency for judge in judges_of(branch.plan)]
            seats = min(workers, *limits) if limits else None
            branch.evaluator.behaviour = ClusterEvaluator(local, branch.desk, budget, seats=seats, **lanes)

    @property
    def _runner(self) -> RunnerActor:
        assert self._pipeline.runner is not None
        local = self._pipeline.runner.behaviour
        assert isinstance(local, RunnerActor)
        return local

    def _add(self, name: str | None, work: Work) -> None:
        try:
            self._remotes[name] = Remote(work, "it")
        except NotSendable as error:
            raise UsageError(f"{_called(name)} cannot be sent to the cluster: {error}") from error


async def _try_out(link: Link, remote: Remote, name: str | None) -> None:
    try:
        await link.call(remote, None, next(iter(await link.ready())), movable=True)
    except Outage:
        raise
    except Exception as error:
        raise UsageError(
            f"the cluster cannot load {_called(name)}: {describe(error)}; "
            "its scheduler needs evalnest, and its workers also need every module that your code imports"
        ) from error


def _called(name: str | None) -> str:
    return "the agent" if name is None else f"source {name!r}"
