"""Build sources from `-m` and the judge's options."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalnest.actors import CompiledSource, Source
from evalnest.actors.cases import case_source
from evalnest.actors.source import CommandLineSource
from evalnest.cli.options import JUDGE_SETTINGS, JudgeOptions, warn_unused
from evalnest.cli.recordings import Recordings
from evalnest.cli.screen import warn
from evalnest.metrics.catalogue import needs_judge, resolve
from evalnest.metrics.judged import Judge, Jury
from evalnest.model import Metric, UsageError
from evalnest.providers.local.entry import supported


def named_sources(specs: Sequence[str], judging: JudgeOptions) -> list[Source]:
    """`local` holds the code metrics, `entailment` those of a local model, and `judged` those that need the
    judge. An empty one is left out."""
    specs = list(dict.fromkeys(specs))
    judged = [spec for spec in specs if needs_judge(spec)]
    entailed = [spec for spec in specs if spec.partition(":")[0].strip() == "supported"]
    if judging.unsure and not (entailed and judging.models):
        raise UsageError("--judge-unsure needs both -m supported and --judge MODEL")
    jury = named_jury(judging) if judging.models and (judged or judging.unsure) else None
    if judging.models and jury is None:
        warn("warning: no metric needs the judge, so it is not asked; name one, as in -m quality")
    elif jury is None and not judged:
        unused = (*JUDGE_SETTINGS, "combine", "concurrency", *(() if entailed else ["deadline"]))
        warn_unused("no metric needs a judge", *unused)
    sources: list[Source] = []
    limits: dict[str, Any] = {"timeout": judging.timeout, "deadline": judging.deadline}
    if local := [spec for spec in specs if spec not in judged + entailed]:
        sources.append(_source("local", {spec: resolve(spec) for spec in local}, timeout=judging.timeout))
    if entailed:
        unsure = jury if judging.unsure else None
        models = {spec: [supported(spec.partition(":")[2] or None, unsure=unsure)] for spec in entailed}
        sources.append(_source("entailment", models, **limits))
    if judged:
        metrics = {spec: resolve(spec, jury) for spec in judged}
        sources.append(
            _source("judged", metrics, concurrency=judging.concurrency, combine=judging.combine, **limits)
        )
    return sources


def default_sources(recordings: Recordings, judging: JudgeOptions) -> list[Source]:
    """The code metrics that fit the data, and the checks that the cases of a stored run had of their own."""
    local = Source("local", recordings.fitting_metrics(), timeout=judging.timeout)
    jury = named_jury(judging) if judging.models else None
    own = case_source(recordings.own_checks(), 1, jury, [local])
    if own is None or not CompiledSource(own).judged:
        named_sources((), judging)  # It names the options that go unused.
    return [local] if own is None else [local, own]


def _source(name: str, named: Mapping[str, Sequence[Metric]], **options: Any) -> Source:
    specs = {metric.fingerprint: spec for spec, metrics in named.items() for metric in metrics}
    return CommandLineSource(name, named.values(), specs=specs, **options)


def named_jury(judging: JudgeOptions) -> Jury:
    from evalnest.providers import AzureOpenAIJudge, OpenAIJudge

    settings: dict[str, Any] = {
        "api_key": _key(judging.key_variable),
        "concurrency": judging.concurrency,
        "cache": judging.cache,
        "max_cost": judging.max_cost and judging.max_cost / len(judging.models),
        "prices": judging.prices,
        "temperature": judging.temperature,
        "max_tokens": judging.max_tokens,
    }
    judges: list[Judge] = [
        AzureOpenAIJudge(model, azure_endpoint=judging.url, **settings)
        if judging.azure
        else OpenAIJudge(model, base_url=judging.url, **settings)
        for model in judging.models
    ]
    jury = Jury(judges, samples=judging.votes)
    jury.check()
    return jury


def _key(variable: str | None) -> str | None:
    if variable is None:
        return None
    if key := os.environ.get(variable, "").strip():
        return key
    # What does not look like a variable's name may be a pasted key.
    named = variable if re.fullmatch("[A-Z][A-Z0-9_]*", variable) else "the variable"
    raise UsageError(f"{named} is not set; --judge-key-env takes the name of the variable that holds the key")
