"""The commands on stored runs: `report`, `compare`, `verify` and `export`."""

from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen, warn


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@options.to_option
@options.json_option
def report(run: Path, to: tuple[Path, ...], as_json: bool) -> int:
    """Write a stored run's report in any format, or show its summary.

    DIR is the folder of a run, even one that is still going, or a JSON report. The exit code is 0 whatever
    the run's verdict.
    """
    from evalnest.api import load_report
    from evalnest.cli.results import check_targets, print_summary, save

    check_targets(to, [str(run)])
    loaded = load_report(run, lazy=True)
    save(loaded, to, quiet=as_json)
    if as_json:
        Screen().json(loaded.summary(), indent=2)
    elif not to:
        print_summary(loaded, Screen())
    return 0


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


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option("--head", metavar="HASH", help="The audit hash, kept elsewhere, that the chain must end in.")
def verify(run: Path, head: str | None) -> int:
    """Check that a run's journal is as it was written.

    It exits with 1, and names the record, if one was changed, removed or reordered.
    """
    from evalnest import api
    from evalnest.journal import BrokenChain

    if head == "":  # often an unset shell variable, which says nothing about the journal
        raise click.UsageError("--head is empty; give the run's audit hash")
    try:
        found = api.verify(run, head)
    except BrokenChain as error:
        warn(f"error: {error}")
        return EXIT_CODES["fail"]
    Screen().write(f"The journal is intact. Audit hash: {found}\n")
    return 0


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option("--to", type=options.path, required=True, metavar="FILE.jsonl", help="The dataset to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(run: Path, to: Path, force: bool) -> int:
    """Save a run's failed items as a regression dataset.

    DIR is the folder of a run or a service, or a JSON report. evalnest.load_cases reads the dataset.
    """
    from evalnest.api import export_failures, load_report
    from evalnest.formatting import count

    if to.suffix.lower() not in (".jsonl", ".ndjson"):
        raise click.UsageError(f"{to}: the dataset is JSON Lines; end its name in .jsonl")
    if to.exists() and not force:
        raise click.UsageError(f"{to} exists; name another file, or replace it with --force")
    loaded = load_report(run, lazy=True)
    written = export_failures(loaded, to)
    if lost := loaded.overall.failed - written:
        warn(f"warning: left out {count(lost, 'failed item')} with no query to run again")
    warn(f"wrote {count(written, 'case')} to {to}")
    return 0
