"""The `compare` command."""

from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen


@click.command()
@click.argument("base", type=options.path)
@click.argument("new", type=options.path)
@click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Test only this metric. Repeatable. By default, the pass rate and every metric.",
)
@click.option(
    "--margin", type=options.share, default="0", metavar="SHARE", help="The drop to allow. By default 0."
)
@click.option(
    "--alpha",
    type=options.share,
    default="0.05",
    metavar="SHARE",
    help="How often chance alone may fail the comparison. By default 0.05.",
)
@click.option(
    "--to",
    type=options.path,
    multiple=True,
    metavar="FILE",
    help="Write the comparison: .html, .pdf, .md or .json. Repeatable.",
)
@options.json_option
def compare(
    base: Path,
    new: Path,
    metrics: tuple[str, ...],
    margin: float,
    alpha: float,
    to: tuple[Path, ...],
    as_json: bool,
) -> int:
    """Tell whether a run is worse than a baseline.

    BASE and NEW are folders of runs, or JSON reports. They are paired by case.
    """
    import evalnest
    from evalnest.api import load_report
    from evalnest.cli.results import check_targets, print_summary, save

    check_targets(to, [str(base), str(new)], comparison=True)
    before, after = load_report(base, lazy=True), load_report(new, lazy=True)
    comparison = evalnest.compare(before, after, margin=margin, alpha=alpha, metrics=metrics or None)
    if as_json:
        Screen().json(comparison.summary(), indent=2)
    else:
        print_summary(comparison, Screen())
    save(comparison, to, quiet=as_json)
    return EXIT_CODES[comparison.verdict]
