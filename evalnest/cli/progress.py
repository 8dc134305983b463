"""A progress bar for each source, on standard error if that is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from evalnest.api import Run
from evalnest.api.experiment import Experiment

T = TypeVar("T")


class Counted(Generic[T]):
    """Inputs whose `total` is known at once for a list, and otherwise when the last has been read."""

    def __init__(self, inputs: Iterable[T]) -> None:
        self._inputs = inputs
        self.total = len(inputs) if isinstance(inputs, Sequence) else None

    def __iter__(self) -> Iterator[T]:
        count = 0
        for each in self._inputs:
            count += 1
            yield each
        self.total = count


@contextmanager
def open_progress(run: Run | Experiment, *, wanted: bool) -> Iterator[Callable[[int | None], None]]:
    """Gives the function that redraws the bars, from the number of items expected if that is known."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[trouble]}", style="yellow"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks = {name: bars.add_task(name, total=None, trouble="") for name in run.statistics().sources}

    def redraw(total: int | None) -> None:
        for name, source in run.statistics().sources.items():
            skipped = f"{source.skipped:,} skipped" if source.skipped else ""
            bars.update(
                tasks[name],
                completed=source.submitted - source.pending,
                total=total and max(total, source.submitted),  # a split into turns makes more items
                trouble=skipped if source.breaker == "closed" else f"{skipped} (breaker open)",
            )
        bars.refresh()

    with bars:
        yield redraw
