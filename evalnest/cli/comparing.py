"""The `compare` command."""

import os
from pathlib import Path
from typing import Any

import click

from evalnest.cli import options
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="BASE NEW...")
@click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Test only this metric. Repeatable. By default, the pass rate and every metric.",
)
@options.comparison_options
@click.option(
    "--to",
    type=options.path,
    multiple=True,
    metavar="FILE",
    help="Write the comparison: .html, .pdf, .md or .json. Repeatable.",
)
@options.json_option
def compare(
    runs: tuple[str, ...], metrics: tuple[str, ...], to: tuple[Path, ...], as_json: bool, **limits: Any
) -> int:
    """Tell whether runs are worse than a baseline, and which of them are best.

    Each run is a folder or a JSON report, and NAME=PATH gives it a name. They are paired by case. The
    folder of an experiment stands for its runs.
    """
    import evalnest
    from evalnest.api import load_report
    from evalnest.api.experiment import experiment_folders
    from evalnest.cli.results import check_targets, print_summary, save

    paths = experiment_folders(options.path(runs[0])) if len(runs) == 1 and runs[0] else _by_name(runs)
    if len(paths) < 2:
        raise click.UsageError("name the baseline and at least one run to compare with it, or an experiment")
    check_targets(to, list(map(str, paths.values())), comparison=True)
    reports = {name: load_report(path, lazy=True) for name, path in paths.items()}
    comparison = evalnest.compare(reports, metrics=metrics or None, **options.given(limits))
    if as_json:
        Screen().json(comparison.summary(), indent=2)
    else:
        print_summary(comparison, Screen())
    save(comparison, to, quiet=as_json)
    return EXIT_CODES[comparison.verdict]


def _by_name(runs: tuple[str, ...]) -> dict[str, Path]:
    """A run goes by its given name, or by the last part of its path where that tells it from the others."""
    given = []
    for run in runs:
        name, equals, rest = run.partition("=")
        named = name and equals and not os.path.exists(os.path.expanduser(run))
        if not (where := rest if named else run):  # often an unset shell variable
            raise click.UsageError("the path of a run is empty")
        given.append((name if named else "", options.path(where)))
    short = [name or path.name.removesuffix(".json") for name, path in given]
    paths: dict[str, Path] = {}
    for place, (name, path) in enumerate(given):
        name = name or (short[place] if short[place] and short.count(short[place]) == 1 else str(path))
        paths[f"{name} ({place + 1})" if name in paths else name] = path
    return paths
