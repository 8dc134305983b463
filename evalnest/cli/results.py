"""A report or a comparison, on the screen and in files."""

import os
from collections.abc import Sequence
from pathlib import Path

from evalnest.cli.screen import Screen, warn
from evalnest.model import UsageError
from evalnest.reports import Report
from evalnest.reports.comparison import Comparison
from evalnest.reports.render import check_path


def check_targets(targets: Sequence[Path], read_from: Sequence[str], *, comparison: bool = False) -> None:
    """Raise `UsageError` before the run if a target has an unknown format, or is a folder or an input."""
    for target in targets:
        check_path(target, comparison=comparison)
        if target.is_dir():
            raise UsageError(f"{target} is a folder; name a file")
        if target.exists() and any(os.path.exists(name) and target.samefile(name) for name in read_from):
            raise UsageError(f"{target} is an input of this command; write to another file")


def print_summary(subject: Report | Comparison, screen: Screen) -> None:
    from evalnest.reports.render.terminal import print_comparison, print_report

    with screen.console() as console:
        if isinstance(subject, Report):
            print_report(subject, console)
        else:
            print_comparison(subject, console)


def print_slices(report: Report, paths: Sequence[str], screen: Screen, run: str = "") -> None:
    if not paths:  # --json has no other use for these slow imports
        return
    from evalnest.reports.render import tables
    from evalnest.reports.render.terminal import print_table

    with screen.console() as console:
        for path in paths:
            print_table(tables.slices(f"{path} in {run}" if run else path, report.slices(path)), console)


def save(subject: Report | Comparison, targets: Sequence[Path], *, quiet: bool) -> None:
    for target in targets:
        subject.write(target)
        if not quiet:
            warn(f"wrote {target}")
