"""Picks a format by suffix, and saves a file whole or not at all."""

import os
import uuid
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

from evalnest.analysis.gate import GateResult
from evalnest.model import UsageError
from evalnest.reports.comparison import Comparison
from evalnest.stats.run import RunStats

# Modules are named, not imported, so that a format's libraries load only when it is used.
_REPORT_FORMATS = {
    ".html": "html",
    ".pdf": "pdf",
    ".xml": "junit",
    ".md": "markdown",
    ".json": "json_file",
    ".csv": "csv_file",
}
_COMPARISON_FORMATS = {suffix: _REPORT_FORMATS[suffix] for suffix in (".html", ".pdf", ".md", ".json")}

Renderer = Callable[[RunStats | Comparison, GateResult], Iterable[str | bytes]]


def check_path(path: str | os.PathLike[str], *, comparison: bool = False) -> None:
    """Raise `UsageError` for an unknown suffix or a missing extra, before a run that would end in either."""
    _renderer(Path(path), comparison)


def write(subject: RunStats | Comparison, gate: GateResult, path: str | os.PathLike[str]) -> None:
    """Save `subject` in the format that the suffix of `path` names, creating folders as needed.

    Raises `UsageError` for an unknown suffix or a place that cannot be written. Whatever goes wrong, a
    file that was at `path` stays as it was.
    """
    render = _renderer(Path(path), not isinstance(subject, RunStats))
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                for chunk in render(subject, gate):
                    file.write(chunk.encode(errors="backslashreplace") if isinstance(chunk, str) else chunk)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error


def _renderer(path: Path, comparison: bool) -> Renderer:
    formats = _COMPARISON_FORMATS if comparison else _REPORT_FORMATS
    if (module := formats.get(path.suffix.lower())) is None:
        raise UsageError(
            f"cannot tell the format of {path}; end the name of a {'comparison' if comparison else 'report'} "
            f"in one of {', '.join(formats)}"
        )
    render: Renderer = import_module(f"evalnest.reports.render.{module}").render
    return render
