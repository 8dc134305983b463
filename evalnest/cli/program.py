"""What every command shares: exit codes, one-line errors and one-line log records."""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from evalnest.cli.screen import warn

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
BAD_USAGE, INTERRUPTED = 2, 130


class Program(click.Group):
    """A click group whose commands return an exit code."""

    def main(self, *args: Any, **options: Any) -> NoReturn:
        gc.set_threshold(20_000)  # at the default of 700, collecting takes a fifth of a long run
        options["standalone_mode"] = False
        try:
            with _short_logs():
                code: int = super().main(*args, **options)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            code = BAD_USAGE
        except (click.Abort, KeyboardInterrupt):
            warn("interrupted")
            code = INTERRUPTED
        except Exception as error:  # Python would exit with 1, the code for a failed evaluation.
            if os.environ.get("EVALNEST_DEBUG"):
                traceback.print_exc()
            warn(f"error: {_explain(error)}")
            code = BAD_USAGE
        sys.exit(code)


def _explain(error: Exception) -> str:
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "evalnest"
        return f"{error.format_message().rstrip('.')} (see `{command} --help`)"
    from evalnest.model.errors import EvalnestError, describe

    if isinstance(error, EvalnestError | OSError):
        return str(error)
    return f"{describe(error)}; set EVALNEST_DEBUG=1 to see where"


class _OneLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from evalnest.model.errors import describe

        error = record.exc_info and record.exc_info[1]
        warn(f"warning: {record.getMessage()}" + (f": {describe(error)}" if error else ""))


@contextmanager
def _short_logs() -> Iterator[None]:
    log, handler = logging.getLogger("evalnest"), _OneLine(logging.WARNING)
    propagated, log.propagate = log.propagate, False  # a suite may give the root logger a handler too
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagated
