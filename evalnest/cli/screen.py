"""Standard output carries results, and standard error everything else."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from rich.console import Console

PIPE_WIDTH = 160
"""The width of a file or a pipe, such as a CI log."""


class Screen:
    """Writes to a stream whose reader may leave early, as `head` does."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.closed = False

    def write(self, text: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        try:
            self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self.stream.flush()
        except OSError as error:
            self.closed = True
            # Python flushes once more at exit, and would complain there.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise

    def json(self, data: Any, *, indent: int | None = None) -> None:
        """Write `data` as JSON. NaN and infinities, which JSON lacks, become strings."""
        try:
            text = json.dumps(data, indent=indent, default=str, allow_nan=False)
        except ValueError:
            text = json.dumps(json.loads(json.dumps(data, default=str), parse_constant=str), indent=indent)
        self.write(text + "\n")

    @contextmanager
    def console(self) -> Iterator["Console"]:
        """A rich console whose output is written on exit, since rich exits with 1 on a closed pipe."""
        from rich.console import Console

        sized = self.stream.isatty() or "COLUMNS" in os.environ
        width = None if sized else PIPE_WIDTH
        console = Console(file=self.stream, width=width, markup=False, emoji=False, highlight=False)
        with console.capture() as printed:
            yield console
        self.write("".join(f"{line.rstrip()}\n" for line in printed.get().splitlines()))


def reserve_output() -> Screen:
    """Reserve standard output for results. From now on, users' code prints to standard error."""
    stream: TextIO = sys.stdout
    if sys.stdout is sys.__stdout__:
        # Redirect the descriptor permanently, to cover child processes, abandoned threads and exit handlers.
        stream = open(os.dup(1), "w", encoding="utf-8", closefd=False)  # noqa: SIM115 - open until the exit
        os.dup2(2, 1)
    click.get_current_context().with_resource(redirect_stdout(sys.stderr))
    return Screen(stream)


def warn(message: str) -> None:
    """One line on standard error."""
    from evalnest.formatting import line

    with suppress(OSError):
        Screen(sys.stderr).write(f"evalnest: {line(message, 2000)}\n")
