"""The exceptions that evalnest raises. All share one base class."""


class EvalnestError(Exception):
    """Base class of every evalnest exception."""


class UsageError(EvalnestError, ValueError):
    """The API or the command line was misused. The message names the bad value and the fix."""


class InputError(EvalnestError, ValueError):
    """A file or a transcript cannot be read. The message names the place and the cause."""


class UnreadableField(UsageError, InputError):
    """A field was given messages or tool definitions in no known format."""


class JournalError(EvalnestError):
    """A journal cannot be opened, written or resumed. What it already holds is untouched."""


class Outage(EvalnestError):
    """Raise this from a metric or evaluator whose service is down, so that its breaker counts it."""


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f'{what} needs the {extra} extra; in a clone, run: pip install ".[{extra}]"')


def describe(error: BaseException) -> str:
    """One line that names an exception and what it said. It never raises."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(member) for member in error.exceptions)
    try:
        said = str(error)
    except Exception:
        return type(error).__name__
    return said if isinstance(error, EvalnestError) else f"{type(error).__name__}: {said}".removesuffix(": ")
