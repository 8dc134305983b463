"""The `init` command."""

import os
import shlex
from pathlib import Path

import click

from evalnest.cli import options
from evalnest.cli.screen import Screen

FILES = {
    "suite.py": ("cli/starter", "the agent, and how to run it"),
    "cases.yaml": ("cli/starter", "what to ask it, and what to check"),
    "case.schema.json": ("datasets", "lets an editor complete and check the cases"),
}
"""Each file's folder in the package, and its purpose."""


@click.command()
@click.argument("folder", type=options.path, default=".", metavar="[DIR]")
def init(folder: Path) -> int:
    """Write a suite and a case file to start from.

    They go into DIR, by default the current folder, and run with no key. If one of the files exists, none
    is written.
    """
    from importlib.resources import files

    if folder.is_file():
        raise click.UsageError(f"{folder} is a file; name a folder")
    if taken := [str(folder / name) for name in FILES if os.path.lexists(folder / name)]:
        raise click.UsageError(f"init would replace {', '.join(taken)}; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    screen = Screen()
    for name, (source, purpose) in FILES.items():
        with open(folder / name, "xb") as file:
            file.write(files("evalnest").joinpath(f"{source}/{name}").read_bytes())
        screen.write(f"Wrote {folder / name}: {purpose}\n")
    suite = "" if folder == Path() else f" {shlex.quote((folder / 'suite.py').as_posix())}"
    screen.write(f"\nNext: evalnest run{suite}\n")
    return 0
