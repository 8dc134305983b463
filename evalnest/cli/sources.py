"""Build sources from `-m` and the judge's options."""

from collections.abc import Sequence
from typing import Any

from evalnest.actors import Source
from evalnest.cli.options import JudgeOptions
from evalnest.cli.screen import warn
from evalnest.metrics.catalogue import needs_judge, resolve
from evalnest.metrics.judged import Judge, Jury


def named_sources(specs: Sequence[str], judging: JudgeOptions) -> list[Source]:
    """`local` holds the code metrics and `judged` those that need the judge. An empty one is left out."""
    local = [spec for spec in dict.fromkeys(specs) if not needs_judge(spec)]
    judged = [spec for spec in dict.fromkeys(specs) if spec not in local]
    sources = [Source("local", map(resolve, local), timeout=judging.timeout)] if local else []
    if judged:
        jury = _jury(judging) if judging.models else None
        sources.append(
            Source(
                "judged",
                [resolve(spec, jury) for spec in judged],
                timeout=judging.timeout,
                deadline=judging.deadline,
                concurrency=judging.concurrency,
                combine=judging.combine,
            )
        )
    elif judging.models:
        warn("warning: no metric needs the judge, so it is not asked; name one, as in -m quality")
    return sources


def _jury(judging: JudgeOptions) -> Jury:
    from evalnest.providers import AzureOpenAIJudge, OpenAIJudge

    settings: dict[str, Any] = {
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
