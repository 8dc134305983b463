"""The commands on stored runs: `report`, `verify` and `erase`."""

import re
from datetime import datetime, timedelta
from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen, warn

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([smhdw])", text.strip())):
        raise click.BadParameter(f"{text!r:.40} is not a duration such as 90s, 15m, 1h, 7d or 2w")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})


def _moment(text: str) -> datetime | timedelta:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            return _duration(text)
        except click.BadParameter as error:
            raise click.BadParameter(f"{error.message}, nor a time such as 2027-01-31T09:00Z") from None


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option(
    "--since", type=_moment, metavar="WHEN", help="Only items from this time, or this long ago, as in 1h."
)
@click.option("--until", type=_moment, metavar="WHEN", help="Only items before this time, or this long ago.")
@click.option(
    "--interval", type=_duration, metavar="LENGTH", help="Show a trend in steps of this length, as in 10m."
)
@options.to_option
@options.json_option
def report(
    run: Path,
    since: datetime | timedelta | None,
    until: datetime | timedelta | None,
    interval: timedelta | None,
    to: tuple[Path, ...],
    as_json: bool,
) -> int:
    """Write a stored run's report in any format, or show its summary.

    DIR is the folder of a run, even one that is still going, or a JSON report. The exit code is 0 whatever
    the run's verdict. A span of time comes with its trend.
    """
    from evalnest.api import load_report
    from evalnest.cli.results import check_targets, print_summary, save

    check_targets(to, [str(run)])
    loaded = load_report(run, lazy=True, since=since, until=until, interval=interval)
    save(loaded, to, quiet=as_json)
    if as_json:
        Screen().json(loaded.summary(), indent=2)
    elif not to:
        from evalnest.reports.render.terminal import print_table
        from evalnest.reports.render.trend import trend_table

        print_summary(loaded, Screen())
        if loaded.shown_trend:
            with Screen().console() as console:
                print_table(trend_table(loaded.shown_trend), console)
    return 0


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option("--head", metavar="HASH", help="The audit hash, kept elsewhere, that the chain must end in.")
def verify(run: Path, head: str | None) -> int:
    """Check that a run's journal is as it was written.

    It exits with 1, and names the record, if one was changed, removed or reordered.
    """
    from evalnest import api
    from evalnest.formatting import count
    from evalnest.journal import BrokenChain, JournalReader

    if head == "":  # often an unset shell variable, which says nothing about the journal
        raise click.UsageError("--head is empty; give the run's audit hash")
    try:
        found = api.verify(run, head)
    except BrokenChain as error:
        warn(f"error: {error}")
        return EXIT_CODES["fail"]
    Screen().write(f"The journal is intact. Audit hash: {found}\n")
    if erased := JournalReader(run).erased():
        Screen().write(
            f"Erased: {count(erased, 'item')}. A hash from before does not vouch for their verdicts.\n"
        )
    return 0


@click.command()
@click.argument("run", type=options.path, metavar="DIR")
@click.option("--id", multiple=True, metavar="ID", help="The item with this id, or its conversation.")
@click.option("--case", multiple=True, metavar="CASE", help="The items of this case.")
@click.option("--tag", multiple=True, metavar="TAG", help="Items with this tag.")
@click.option("--metadata", multiple=True, metavar="PATH=VALUE", help="Items with this metadata.")
@click.option("--text", multiple=True, metavar="TEXT", help="Items that hold this text, in any case.")
@click.option("--dry-run", is_flag=True, help="List the items that match, and change nothing.")
def erase(run: Path, dry_run: bool, **given: tuple[str, ...]) -> int:
    """Remove items' content from a run's folder, for good.

    An item is erased if it matches any of the options. Its verdicts stay, so no rate changes. Services may
    go on writing meanwhile. The folder of an experiment stands for its runs.
    """
    from evalnest.api import erasing
    from evalnest.api.experiment import experiment_folders
    from evalnest.cli.erasing import ItemsToErase, matching_ids
    from evalnest.formatting import count, line

    selection = ItemsToErase(given)
    if dry_run:
        for name, folder in (experiment_folders(run) or {"": run}).items():
            for id in matching_ids(folder, selection):
                Screen().write(line(f"{name}: {id}" if name else id) + "\n")
    else:
        Screen().write(f"Erased {count(erasing.erase(run, selection), 'item')}.\n")
    for option, value in selection.unmatched:
        warn(f"warning: no item matches --{option} {value}")
    return 0
