"""The one model of a multi-agent run, whichever framework or trace it came from."""

from attrs import frozen

from evalnest.model.conversation import Message


@frozen
class Step:
    """One turn of one executor: an agent, or a plain node of the graph."""

    executor: str
    query: str | None = None
    """What the executor was asked. None stands for the workflow's own query."""
    messages: tuple[Message, ...] = ()
    """What it produced."""
    finished: bool = True
    error: str | None = None
    duration: float | None = None


@frozen
class Workflow:
    steps: tuple[Step, ...]
    """In the order in which they started."""
    edges: tuple[tuple[str, str], ...] | None = None
    """The (from, to) pairs that were traversed. None where the record does not say."""

    @property
    def fault(self) -> str | None:
        """Why the workflow did not run to its end, if it did not."""
        for step in self.steps:
            if not step.finished:
                return f"executor {step.executor!r} " + (
                    f"failed: {step.error}" if step.error else "started and never finished"
                )
        return None
