"""The commands on stored runs: `report` and `verify`."""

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
