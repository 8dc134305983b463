"""The `export` command."""

from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.screen import warn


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
