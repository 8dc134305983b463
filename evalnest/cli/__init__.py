"""The command line. Commands import what they need when they run, so that `--help` starts at once."""

import click

from evalnest.cli.calibrating import calibrate
from evalnest.cli.comparing import compare
from evalnest.cli.evaluating import run, score
from evalnest.cli.exporting import export
from evalnest.cli.listing import metrics, read
from evalnest.cli.program import Program
from evalnest.cli.serving import serve
from evalnest.cli.starting import init
from evalnest.cli.stored import erase, report, verify
from evalnest.cli.viewing import view

__all__ = ["main"]


@click.group(
    "evalnest",
    cls=Program,
    commands=[
        init,
        score,
        run,
        serve,
        view,
        read,
        metrics,
        report,
        compare,
        verify,
        erase,
        calibrate,
        export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 130 interrupted.",
)
@click.version_option(package_name="evalnest", prog_name="evalnest")
def main() -> None:
    """Evaluate AI agents with isolated sources and verdicts that never lie.

    To start, type `evalnest init` and then `evalnest run`.
    """
