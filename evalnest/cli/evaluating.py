"""The commands that evaluate: `score` and `run`."""

from pathlib import Path
from typing import Any

import click

from evalnest.cli import options
from evalnest.cli.options import InputOptions, JudgeOptions, Limits, Output
from evalnest.cli.screen import Screen, reserve_output


@click.command()
@click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="A metric, preset or benchmark from `evalnest metrics`. Repeatable. By default, the code metrics "
    "that fit the data.",
)
@options.reading_options
@options.split_option
@options.output_options
@options.gate_options
@options.judging_options
@options.workers_option
@options.cluster_option
def score(
    metrics: tuple[str, ...],
    reading: InputOptions,
    split: Any,
    output: Output,
    limits: Limits,
    judging: JudgeOptions,
    workers: int | None,
    cluster: str | None,
) -> int:
    """Score recorded runs.

    FILE is JSON, JSON Lines, CSV, TSV or YAML, a folder of such files, - for standard input, or the folder
    of an earlier run.

    \b
      evalnest score runs.jsonl -m tool_success --out run
      evalnest score runs.jsonl -m quality --judge gpt-4o-mini
    """
    from evalnest.cli.batch import Batch, execute
    from evalnest.cli.recordings import Recordings
    from evalnest.cli.sources import default_sources, named_sources

    sources = named_sources(metrics, judging) if metrics else []
    recordings = Recordings(reading)
    batch = Batch(
        recordings,
        sources or default_sources(recordings, judging),
        {
            "split": split,
            "fingerprint": recordings.fingerprint() if output.out else None,
            "workers": workers,
            "cluster": cluster,
        },
        read_from=recordings.paths,
        resumable=not recordings.piped,
    )
    return execute(batch, limits, output, Screen())


@click.command()
@click.argument("suite", type=options.path, default="suite.py", metavar="[SUITE.py]")
@click.option("--repetitions", type=options.COUNT, metavar="N", help="Runs of each case. By default 1.")
@click.option("--concurrency", type=options.COUNT, metavar="N", help="Agent calls at once. By default 8.")
@click.option(
    "--timeout",
    type=options.positive,
    metavar="SECONDS",
    help="The limit for one agent call. By default 600.",
)
@click.option(
    "--max-turns", type=options.COUNT, metavar="N", help="The most turns with a user. By default 20."
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Run only cases with this tag. Repeatable.")
@click.option(
    "--case", "ids", multiple=True, metavar="ID", help="Run only the case with this id. Repeatable."
)
@click.option(
    "--allow-changed-agent",
    is_flag=True,
    default=None,
    help="Resume although the agent changed. The report records it.",
)
@options.split_option
@options.output_options
@options.gate_options
@options.judge_options
@options.workers_option
@options.cluster_option
def run(
    suite: Path,
    output: Output,
    limits: Limits,
    judging: JudgeOptions,
    tags: tuple[str, ...],
    ids: tuple[str, ...],
    **given: Any,
) -> int:
    """Run an agent on cases defined in Python, and score it.

    SUITE.py, by default suite.py, defines `cases` with an `agent`, or recorded `items`. It may define
    `sources` and the other options of evalnest.evaluate, such as `environment` and `gate`. Options given
    here win.
    """
    from attrs import evolve

    from evalnest.cli.batch import execute
    from evalnest.cli.sources import named_jury
    from evalnest.cli.suite import load_suite, selected, warn_of_judges

    # An error, since the suite's own judges would go on to spend without the --max-cost.
    if not judging.models and (flags := options.typed(*options.JUDGE_SETTINGS)):
        raise click.UsageError(f"give --judge MODEL with {flags}; a suite's own judges are set in the suite")
    screen = reserve_output() if output.as_json or output.stream else Screen()
    # The suite may change the working folder.
    output = output._replace(
        out=output.out and output.out.absolute(), to=tuple(map(Path.absolute, output.to))
    )
    limits = limits._replace(baseline=limits.baseline and limits.baseline.absolute())
    judging = judging._replace(cache=judging.cache and judging.cache.absolute())
    batch = load_suite(suite)
    settings: Any = batch.options | options.given(given)
    if options.typed("workers", "cluster"):  # either replaces the suite's choice of the two
        settings |= {"workers": given["workers"], "cluster": given["cluster"]}
    if settings.keys().isdisjoint(["agent", "agents"]):
        options.warn_unused("the suite runs no agent", "concurrency", "timeout", "max_turns")
    if tags or ids:
        batch = evolve(batch, inputs=selected(batch.inputs, tags, ids))
    if judging.models:
        settings["judge"] = named_jury(judging)
        warn_of_judges(batch)
    if output.out is None and "journal" in settings:
        resume = output.resume or bool(settings.get("resume"))
        output = output._replace(out=Path(settings["journal"]), resume=resume)
    return execute(evolve(batch, options=settings), limits, output, screen)
