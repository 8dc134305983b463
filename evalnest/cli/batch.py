"""`execute`, through which `score` and `run` both carry out a batch."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from attrs import evolve, frozen

from evalnest.actors import CompiledSource, Source
from evalnest.actors.settings import BatchSettings, Input
from evalnest.api import Run
from evalnest.api.experiment import Experiment, experiment_folders
from evalnest.cli.options import Limits, Output, warn_unused
from evalnest.cli.program import EXIT_CODES, INTERRUPTED
from evalnest.cli.progress import Counted, open_progress
from evalnest.cli.recordings import reporting_unreadable
from evalnest.cli.results import check_targets, print_slices, print_summary, save
from evalnest.cli.screen import Screen, warn
from evalnest.journal import journal_file
from evalnest.kernel import Promise
from evalnest.metrics.judged import Judge, Jury
from evalnest.model import UsageError
from evalnest.reports import Gate

REPORT, COMPARISON = "report.html", "comparison.html"
REDRAW = 0.2

Options = dict[str, Any]


@frozen
class Batch:
    inputs: Iterable[Input]
    sources: Sequence[Source]
    options: Options
    """Those of `evaluate`. The command line's gate and output options go over them."""
    read_from: Sequence[str] = ()
    """The files that no report may replace."""
    resumable: bool = True


def execute(batch: Batch, limits: Limits, output: Output, screen: Screen) -> int:
    """Run the batch, show its progress and its summary, write its files, and return the exit code."""
    options = _options(batch.options, limits, output)
    targets = [*([output.out / REPORT] if output.out else []), *output.to]
    if output.resume and not batch.resumable:
        raise UsageError("--resume cannot tell whether piped input is the same; save it to a file")
    _check_folder(output)
    _check_judges(batch.sources, options.get("judge"))
    if not options["stop_early"]:
        warn_unused("only --stop-early changes the order", "seed")
    if "agents" in options:
        return _execute_experiment(batch, options, output, screen)
    check_targets(targets, batch.read_from)

    counted = Counted(batch.inputs)
    inputs = reporting_unreadable(counted)
    # A list stays one, so that it is checked whole before anything runs.
    run = Run(
        BatchSettings(inputs if counted.total is None else list(inputs), batch.sources, **options),
        streaming=output.stream,
    )
    repetitions = options.get("repetitions", 1)
    bars = not (output.stream and screen.stream.isatty())
    with ExitStack() as afterwards, run:
        if output.stream:
            afterwards.callback(_print_events(run, screen).result_sync)
        interrupted = _watch(run, lambda: counted.total and counted.total * repetitions, screen, bars=bars)
    report = run.report_sync()

    try:  # The numbers come first: a full disk must not hide what the run was paid for.
        if output.as_json:
            screen.json(report.summary(), indent=None if output.stream else 2)
        else:
            print_summary(report, _for_tables(output, screen))
        print_slices(report, output.by, _for_tables(output, screen))
    finally:
        save(report, targets, quiet=output.as_json or output.stream)
    return _interrupted(batch, output) if interrupted else EXIT_CODES[report.verdict]


def _execute_experiment(batch: Batch, options: Options, output: Output, screen: Screen) -> int:
    if output.stream:
        raise UsageError("--stream takes a suite with one agent, not `agents`")
    targets = [*([output.out / COMPARISON] if output.out else []), *output.to]
    check_targets(targets, batch.read_from, comparison=True)
    if output.out and not output.resume and experiment_folders(output.out):
        raise UsageError(
            f"{output.out} already holds an experiment; continue it with --resume, or change --out"
        )
    # A suite often has a variable `agent` beside `agents`.
    options = options | {"agent": None, "keep": None}
    inputs, agents = list(batch.inputs), options.pop("agents")
    experiment = Experiment(inputs, batch.sources, agents, options)
    runs, total = experiment.runs, len(inputs) * options.get("repetitions", 1)
    with experiment.open_sync():
        interrupted = _watch(experiment, lambda: total, screen, bars=True)
    reports = [run.report_sync() for run in runs.values()]
    try:
        comparison = experiment.compare(reports)
    except UsageError:  # the runs may have no case in common yet
        if interrupted:
            return _interrupted(batch, output)
        raise
    try:
        if output.as_json:
            screen.json(comparison.summary(), indent=2)
        else:
            print_summary(comparison, screen)
        for name, report in zip(runs, reports, strict=True):
            print_slices(report, output.by, _for_tables(output, screen), name)
    finally:
        save(comparison, targets, quiet=output.as_json)
    return _interrupted(batch, output) if interrupted else EXIT_CODES[comparison.verdict]


def _for_tables(output: Output, screen: Screen) -> Screen:
    return Screen(sys.stderr) if output.as_json or output.stream else screen


def _watch(work: Run | Experiment, total: Callable[[], int | None], screen: Screen, *, bars: bool) -> bool:
    """Wait for the work, and show its progress. Returns whether Ctrl-C ended the wait."""
    try:
        with open_progress(work, wanted=bars) as redraw:
            ended = False
            while not ended and not screen.closed:
                ended = work.wait_sync(REDRAW)
                redraw(total())
    except KeyboardInterrupt:
        return True
    return False


def _interrupted(batch: Batch, output: Output) -> int:
    hint = "; add --resume to the same command to go on" if output.out and batch.resumable else ""
    warn(f"interrupted{hint}")
    return INTERRUPTED


def _options(given: Options, limits: Limits, output: Output) -> Options:
    return {
        **given,
        "gate": _gate(given.get("gate"), limits),
        "title": output.title or given.get("title"),
        "subject": output.subject or given.get("subject"),
        "parameters": {**given.get("parameters", {}), **output.parameters},
        "baseline": limits.baseline or given.get("baseline"),
        "compare_options": {**given.get("compare_options", {}), **limits.compare_options},
        "stop_early": limits.stop_early or given.get("stop_early", False),
        "seed": given.get("seed") if limits.seed is None else limits.seed,
        "journal": output.out,
        "resume": output.resume,
        # The summary needs no item, and a report reads them from the journal if there is one.
        "keep": None if (output.to or output.by) and not output.out else 0,
    }


def _gate(given: Gate | None, limits: Limits) -> Gate | None:
    gate = given or Gate()
    for name in ("min_pass_rate", "min_mean", "min_coverage"):
        for metric, least in getattr(limits, name):
            limit: dict[str, Any] = {name: least}
            if metric is not None:
                limit = {
                    "metrics": {**gate.metrics, metric: evolve(gate.metrics.get(metric, Gate()), **limit)}
                }
            gate = evolve(gate, **limit)
    for tag, least in limits.min_tag_pass_rate:
        own = evolve(gate.tags.get(str(tag), Gate()), min_pass_rate=least)
        gate = evolve(gate, tags={**gate.tags, str(tag): own})
    gate = evolve(
        gate, each_agent=gate.each_agent or limits.each_agent, each_tag=gate.each_tag or limits.each_tag
    )
    return given if gate == Gate() else gate


def _check_folder(output: Output) -> None:
    folder = output.out
    if folder is None:
        if output.resume:
            raise UsageError("--resume needs the folder of the run; add --out DIR")
    elif folder.is_file():
        raise UsageError(f"--out {folder} is a file; name a folder, or write one report with --to FILE")
    elif journal_file(folder).exists():
        if not output.resume:
            raise UsageError(f"{folder} already holds a run; continue it with --resume, or change --out")
    elif (folder / REPORT).exists():
        raise UsageError(f"{folder} already holds a {REPORT}; move it, or change --out")


def _check_judges(sources: Sequence[Source], judge: Any) -> None:
    """A missing key would otherwise show only after the agent was paid."""
    for jury in {judge, *[leaf.panel for source in sources for _, leaf in CompiledSource(source).judged]}:
        if isinstance(jury, Jury | Judge):
            jury.check()


def _print_events(run: Run, screen: Screen) -> Promise[None]:
    """On a thread, where Ctrl-C cannot fall between taking an event and printing it."""
    events, printed = run.events(), Promise[None]()

    def follow() -> None:
        try:
            for event in events:
                screen.json(event.to_dict())
            printed.resolve(None)
        except Exception as error:
            events.close()
            printed.fail(error)

    threading.Thread(target=follow, name="evalnest-events", daemon=True).start()
    return printed
