"""The `export` command."""

from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.screen import warn


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option(
    "--to", type=options.path, required=True, metavar="FILE", help="The .jsonl or .yaml file to write."
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(run: Path, to: Path, force: bool) -> int:
    """Save a run's failed cases as a regression dataset.

    DIR is the folder of a run or a service, or a JSON report. evalnest.load_cases reads the dataset.
    """
    from evalnest.api.export import export_failures
    from evalnest.formatting import count

    if to.suffix.lower() not in (".jsonl", ".ndjson", ".json", ".yaml", ".yml"):
        raise click.UsageError(f"{to}: the dataset is JSON Lines or YAML; end its name in .jsonl or .yaml")
    if to.exists() and not force:
        raise click.UsageError(f"{to} exists; name another file, or replace it with --force")
    written = export_failures(run, to)
    warn(f"wrote {count(written, 'case')} to {to}")
    return 0
