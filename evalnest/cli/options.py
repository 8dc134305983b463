"""The groups of options that several commands share. Each reaches its command as one value."""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click
from click import option
from click.core import ParameterSource

from evalnest.cli.screen import warn

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class InputOptions(NamedTuple):
    files: tuple[str, ...]
    fields: Mapping[str, str]
    format: str | None
    tools: str | None


class JudgeOptions(NamedTuple):
    models: tuple[str, ...]
    url: str | None
    key_variable: str | None
    azure: bool
    votes: int
    cache: Path | None
    max_cost: float | None
    prices: tuple[float, float] | None
    temperature: float | None
    max_tokens: int | None
    combine: bool = True
    concurrency: int = 16
    timeout: float | None = None
    deadline: float | None = None
    unsure: bool = False


JUDGE_SETTINGS = JudgeOptions._fields[1 : JudgeOptions._fields.index("combine")]
"""The parameters that describe the judge that --judge names."""


Limit = tuple[str | None, float]
"""A metric's name, or None for the whole run, and the least that it must reach."""


class Limits(NamedTuple):
    min_pass_rate: tuple[Limit, ...]
    min_mean: tuple[Limit, ...]
    min_coverage: tuple[Limit, ...]
    min_tag_pass_rate: tuple[Limit, ...]
    each_agent: bool
    each_tag: bool
    baseline: Path | None
    stop_early: bool
    seed: int | None
    compared: tuple[str, ...]
    """The `metrics` of `compare`. The rest are its other options."""
    margin: float | None
    alpha: float | None
    max_broke: int | None
    max_cost_rise: float | None
    max_token_rise: float | None
    max_latency_rise: float | None

    @property
    def compare_options(self) -> dict[str, Any]:
        others = self._fields[self._fields.index("margin") :]
        return given({"metrics": self.compared} | {name: getattr(self, name) for name in others})


class Output(NamedTuple):
    out: Path | None
    resume: bool
    to: tuple[Path, ...]
    as_json: bool
    stream: bool
    title: str | None
    subject: str | None
    parameters: Mapping[str, str]
    by: tuple[str, ...]


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(f"{text} is not a number above 0")
    return number


def share(text: str) -> float:
    number = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    if not 0 <= number <= 1:
        raise ValueError(f"{text} is not in 0..1; write a share as 0.9 or 90%")
    return number


def _rise(text: str) -> float:
    """A share, or a percentage. Only a percentage may pass 100%, since 20 or 1.2 is likely to mean 20%."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"{text!r} is not a share; write 0.2 or 20%") from None
    if text.endswith("%"):
        return number / 100
    if number > 1:
        raise ValueError(f"{text} would allow a rise of {number * 100:g}%; write a percentage, as in 20%")
    return number


def _temperature(text: str) -> float:
    if not 0 <= (number := float(text)) < math.inf:
        raise ValueError(f"{text} is not a number from 0")
    return number


def typed(*names: str) -> str:
    """The flags of those of the named parameters that are on the command line, for a message."""
    context = click.get_current_context()
    names = tuple(name for name in names if context.get_parameter_source(name) is ParameterSource.COMMANDLINE)
    return ", ".join(each.opts[-1] for each in context.command.params if each.name in names)


def warn_unused(why: str, *names: str) -> None:
    if flags := typed(*names):
        warn(f"warning: {flags} will not be used: {why}")


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user gave."""
    return {name: value for name, value in values.items() if value not in (None, ())}


def path(text: str) -> Path:
    if not text:  # often an unset shell variable, which must not mean the current folder
        raise ValueError("the path is empty")
    return Path(text).expanduser()


def _limit(text: str) -> Limit:
    metric, equals, least = text.rpartition("=")
    return metric.strip() if equals else None, share(least)


def _tag_limit(text: str) -> Limit:
    if not (limit := _limit(text))[0]:
        raise ValueError(f"{text!r} is not TAG=SHARE, as in attack=1")
    return limit


def _prices(text: str) -> tuple[float, float]:
    if text.count(",") != 1:
        raise ValueError(f"{text!r} is not two prices, as in 0.15,0.60")
    prompt, completion = map(float, text.split(","))
    return prompt, completion


def _named(_context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for text in given:
        name, equals, place = map(str.strip, text.partition("="))
        if not equals:
            raise click.BadParameter(f"{text!r} is not {parameter.metavar}")
        if fields.setdefault(name, place) != place:
            raise click.BadParameter(f"{name} is given twice; keep one")
    return fields


def _group(name: str, kind: type[Any], *options: Decorator) -> Decorator:
    """Adds `options` to a command, which gets their values as the one argument `name`.

    They stand for the first fields of `kind`, in order.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**given: Any) -> Any:
            value = kind(*[given.pop(field) for field in kind._fields[: len(options)]])
            return command(**given, **{name: value})

        return _together(*options)(gathered)

    return decorate


def _together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda done, add: add(done), reversed(options), command)


COUNT = click.IntRange(min=1)

# fmt: off
json_option = option("--json", "as_json", is_flag=True, help="Print only the summary, as JSON.")
to_option = option("--to", type=path, multiple=True, metavar="FILE",
                   help="Write a report: .html, .pdf, .xml (JUnit), .md, .json or .csv. Repeatable.")
split_option = option("--split", type=click.Choice(["last_turn", "full", "per_turn"]),
                      help="Which part of a conversation is the response. By default, all of it.")
by_option = option("--by", multiple=True, metavar="PATH",
                   help="Also show the results by this field of the metadata. Repeatable.")
cluster_option = option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
workers_option = option("--workers", type=COUNT, metavar="N", help="Run in N processes on this machine.")

reading_options = _group(
    "reading", InputOptions,
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    option("--field", "fields", multiple=True, callback=_named, metavar="NAME=PATH",
           help="Where a record holds a field, such as id, case, messages, query, response, context, "
           "expected_output or expected_calls, as a dotted path. Repeatable."),
    option("--format", metavar="NAME", help="The transcript format, such as chat, responses or anthropic. "
           "By default it is recognised."),
    option("--tools", metavar="FILE", help="Tool definitions for every item."),
)

_JUDGE = (
    option("--judge", "models", multiple=True, metavar="MODEL",
           help="The judge's model. Repeat it for a jury. The key comes from OPENAI_API_KEY."),
    option("--judge-url", "url", metavar="URL",
           help="An OpenAI-compatible server, or the Azure endpoint. By default OPENAI_BASE_URL."),
    option("--judge-key-env", "key_variable", metavar="NAME",
           help="The environment variable that holds the key for --judge-url, such as GROQ_API_KEY."),
    option("--azure", is_flag=True,
           help="MODEL is an Azure OpenAI deployment, reached with the AZURE_OPENAI_* variables."),
    option("--votes", type=COUNT, default=1, metavar="N", help="Ask each judge N times, for the median."),
    option("--cache", type=path, metavar="DIR", help="Keep the judge's verdicts here between runs."),
    option("--max-cost", type=float, metavar="DOLLARS", help="Stop asking the judge once this is spent."),
    option("--prices", type=_prices, metavar="IN,OUT",
           help="Dollars per million input and output tokens, for a model without a known price."),
    option("--temperature", type=_temperature, metavar="X", help="The judge's temperature."),
    option("--max-tokens", type=COUNT, metavar="N", help="The most tokens in one reply of the judge."),
)
judge_options = _group("judging", JudgeOptions, *_JUDGE)
judging_options = _group(
    "judging", JudgeOptions, *_JUDGE,
    option("--no-combine", "combine", flag_value=False, default=True,
           help="Send one request per metric, not one per item."),
    option("--concurrency", type=COUNT, default=16, metavar="N",
           help="Calls at once to each judge. By default 16."),
    option("--timeout", type=positive, metavar="SECONDS", help="The limit for one call. By default 60."),
    option("--deadline", type=positive, metavar="SECONDS", help="The limit for all the judging of the run."),
    option("--judge-unsure", "unsure", is_flag=True, help="Ask the judge what -m supported cannot decide."),
)

_COMPARISON = (
    option("--margin", type=share, metavar="SHARE",
           help="The drop to allow from the baseline. By default 0."),
    option("--alpha", type=share, metavar="SHARE",
           help="How often chance alone may fail the comparison. By default 0.05."),
    option("--max-broke", type=click.IntRange(0), metavar="N",
           help="The most cases that may pass less often than in the baseline."),
    option("--max-cost-rise", type=_rise, metavar="SHARE",
           help="How far the agent's cost per item may rise, as in 20%."),
    option("--max-token-rise", type=_rise, metavar="SHARE",
           help="How far the agent's tokens per item may rise, as in 20%."),
    option("--max-latency-rise", type=_rise, metavar="SHARE",
           help="How far the agent's p50 and p95 latency may rise, as in 20%."),
)
comparison_options = _together(*_COMPARISON)

gate_options = _group(
    "limits", Limits,
    option("--min-pass-rate", type=_limit, multiple=True, metavar="[METRIC=]SHARE",
           help="The least pass rate, of the items or of one metric. By default every item must pass."),
    option("--min-mean", type=_limit, multiple=True, metavar="[METRIC=]SHARE", help="The least mean score."),
    option("--min-coverage", type=_limit, multiple=True, metavar="[METRIC=]SHARE",
           help="The least share that was measured. Below it the run is inconclusive."),
    option("--min-tag-pass-rate", type=_tag_limit, multiple=True, metavar="TAG=SHARE",
           help="The share of the items with TAG that must pass."),
    option("--each-agent", is_flag=True, help="Each agent of a workflow must meet the limits too."),
    option("--each-tag", is_flag=True, help="The items of each tag must meet the limits too."),
    option("--baseline", type=path, metavar="DIR", help="A run that this one must be no worse than."),
    option("--stop-early", is_flag=True,
           help="Run the cases in a random order, and stop once the verdict is 99% sure."),
    option("--seed", type=int, metavar="N", help="Fixes the order of --stop-early."),
    option("--compare-metric", "compared", multiple=True, metavar="NAME",
           help="Test only this metric against the baseline. Repeatable."),
    *_COMPARISON,
)

output_options = _group(
    "output", Output,
    option("--out", type=path, metavar="DIR", help="The folder for report.html and the journal."),
    option("--resume", is_flag=True, help="Continue the run in --out, and repeat nothing that it recorded."),
    to_option,
    json_option,
    option("--stream", is_flag=True, help="Print events as JSON Lines, as they happen."),
    option("--title", help="The report's title."),
    option("--subject", help="What was evaluated, such as an agent's name and version."),
    option("--param", "parameters", multiple=True, callback=_named, metavar="NAME=VALUE",
           help="Put this on record with the run, such as model=gpt-4o. Repeatable."),
    by_option,
)
# fmt: on
