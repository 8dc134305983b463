"""The `calibrate` command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalnest.cli import options
from evalnest.cli.options import InputOptions, JudgeOptions
from evalnest.cli.program import EXIT_CODES
from evalnest.cli.screen import Screen

if TYPE_CHECKING:
    from rich.console import Console

    from evalnest.analysis.calibration import Calibration


@click.command()
@click.option(
    "--label",
    metavar="PATH",
    help="The column that holds people's labels. A stored run has its own labels by default.",
)
@click.option(
    "--labels",
    "label_file",
    type=options.path,
    metavar="FILE",
    help="A file of labels, joined by its column id. They are in the column label, or in --label.",
)
@click.option(
    "--random-sample",
    is_flag=True,
    help="The rows with a --label or --labels were drawn at random, so report the corrected rate.",
)
@click.option(
    "--positive",
    multiple=True,
    metavar="LABEL",
    help="The good label, or the lowest good grade. Repeatable. Yes-or-no labels need none.",
)
@click.option("-m", "--metric", "metrics", multiple=True, metavar="NAME", help="The metric to calibrate.")
@click.option(
    "--score",
    "columns",
    multiple=True,
    metavar="PATH",
    help="A column of recorded scores to calibrate, in place of a metric.",
)
@click.option(
    "--threshold", type=float, metavar="X", help="The pass mark: 0 to 1, or on the scale of a --score column."
)
@click.option("--lower-is-better", is_flag=True, help="For a --score column such as a harm score.")
@options.reading_options
@options.json_option
@options.judging_options
def calibrate(
    label: str | None,
    label_file: Path | None,
    random_sample: bool,
    positive: tuple[str, ...],
    metrics: tuple[str, ...],
    columns: tuple[str, ...],
    threshold: float | None,
    lower_is_better: bool,
    reading: InputOptions,
    as_json: bool,
    judging: JudgeOptions,
) -> int:
    """Compare a metric, or a column of scores, with people's labels.

    On the folder of a run it uses the stored scores, unless --judge asks for new ones. The exit code is the
    verdict of the judge-quality composite.

    \b
      evalnest calibrate labelled.csv --label correct --score gpt4
      evalnest calibrate labelled.csv --label correct -m relevance --judge MODEL
      evalnest calibrate runs/today -m groundedness --labels labels.csv --random-sample
    """
    from evalnest.api.calibration import calibrate_sync
    from evalnest.api.run_calibration import LabelledRun, check_ids, read_label_file
    from evalnest.cli.recordings import Recordings, reporting_unreadable
    from evalnest.cli.sources import named_sources
    from evalnest.journal import journal_file
    from evalnest.journal.bodies import ERASED

    recordings = Recordings(reading)
    is_run = os.path.isfile(journal_file(reading.files[0]))
    if len(metrics) + len(columns) > 1 or not (metrics or columns or is_run):
        raise click.UsageError("name one thing to calibrate: -m METRIC or --score PATH")
    if lower_is_better and not columns:
        raise click.UsageError("--lower-is-better is for --score; a metric's scores are higher when better")
    if judging.models and not (metrics or columns):
        raise click.UsageError("--judge scores the items again, so name the metric with -m")
    labels = label if label_file is None else read_label_file(label_file, label or "label")
    metric = metrics[0] if metrics else None
    run = LabelledRun(reading.files[0]) if is_run else None
    if run is not None and not columns and not judging.models and (labels is None or run.holds(metric)):
        options.warn_unused("the stored scores are taken, unless --judge is given", *JudgeOptions._fields)
        result = run.calibrate(metric, labels, positive or None, threshold, random_sample)
    else:
        if labels is None:
            raise click.UsageError("name the labels: --label COLUMN or --labels FILE")
        sources = named_sources(metrics, judging)
        if sources and len(members := sources[0].metrics) > 1:
            names = ", ".join(member.name for member in members)
            raise click.UsageError(f"{metric} is several metrics; calibrate one of {names}")
        items = list(reporting_unreadable(recordings))
        ids, erased = [item.id or "" for item in items], sum(item.unreadable == ERASED for item in items)
        unmatched = [] if isinstance(labels, str) else check_ids(labels, ids, erased=erased)
        result = calibrate_sync(
            items,
            sources[0] if sources else columns[0],
            label=labels if isinstance(labels, str) else lambda item: labels.get(item.id or ""),
            positive=positive or None,
            threshold=threshold,
            higher_is_better=not lower_is_better,
            random_sample=random_sample,
        )
        result.unmatched_ids = unmatched
    screen, summary = Screen(), result.summary()
    if as_json:
        screen.json(summary, indent=2)
    else:
        with screen.console() as console:
            _print(result, summary, console)
    return EXIT_CODES[summary["verdict"]]


def _print(result: "Calibration", summary: dict[str, Any], console: "Console") -> None:
    from rich.table import Table

    from evalnest.formatting import count, counts, line, percent

    kinds = ("measured", "unknown", "not_applicable", "unlabelled", "unreadable")
    amounts = {name: summary[name] for name in kinds}
    console.print(f"Calibration of {line(result.name)}: {counts(**amounts)}\n", style="bold")
    table = Table("", "Value", "95% interval", box=None, pad_edge=False)
    statistics = {
        "Accuracy": result.accuracy,
        "Kappa": result.kappa,
        "AUC": result.auc,
        "Spearman": result.spearman,
    }
    for name, statistic in statistics.items():
        value = "unknown" if statistic.value is None else f"{statistic.value:.4f}"
        table.add_row(name, value, " to ".join(f"{end:.3f}" for end in statistic.interval or ()))
    console.print(table)
    console.print()
    if result.threshold is not None:
        console.print(f"At the pass mark {result.threshold:g}: {counts(**summary['confusion'])}")
    if best := result.best_threshold:
        console.print(
            f"Best pass mark: {best.value:g} (kappa {best.kappa:.3f}, accuracy {best.accuracy:.3f})"
        )
    if rate := result.corrected:
        low, high = map(percent, rate.interval)
        console.print(
            f"Corrected rate: people would pass {percent(rate.value)} of {count(rate.items, 'item')} "
            f"({low} to {high}), going by {count(rate.labels, 'random label')} and the scores"
        )
        if rate.erased:
            left_out = count(rate.erased, "erased item")
            console.print(f"It leaves out {left_out}, so the whole run's rate may differ", style="yellow")
    elif result.unlabelled:
        console.print("No corrected rate: it needs labels from the viewer's random queue, or --random-sample")
    if ids := ", ".join(map(line, result.unmatched_ids)):
        console.print(
            f"Labels that fit no item, as it was erased or the id is mistyped: {ids}", style="yellow"
        )
    if result.unknown:
        console.print(f"First unknown: {line(summary['first_unknown'])}", style="yellow")
    if result.disagreements:
        console.print("\nWorst disagreements", style="bold")
    for rating in result.disagreements:
        score = "no score" if rating.score is None else f"scored {rating.score:.3g}"
        found = f"{rating.id}: labelled {rating.label.given}, {score}"
        console.print(f"  {line(f'{found}: {rating.reason}' if rating.reason else found)}")
    console.print(f"\n{result.explain()}")
