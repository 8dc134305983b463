"""Azure AI Foundry's evaluators and graders, through its Evals API."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import anyio
from attrs import evolve

from evalnest.model import Answers, Cause, Item, Outage, Score, UsageError
from evalnest.model.errors import describe
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import excuse_missing_input
from evalnest.providers.endpoint import MAX_REPLY, Endpoint, TokenProvider, azure_setting, read_setting
from evalnest.providers.hosted.builtins import builtin
from evalnest.providers.hosted.criteria import Criterion, grader
from evalnest.providers.hosted.inputs import check_limits
from evalnest.providers.hosted.results import LEFT_OUT
from evalnest.providers.hosted.rows import MAX_ROW, is_too_large
from evalnest.providers.hosted.run import CANCEL_TIMEOUT, HostedRun
from evalnest.providers.hosted.scale import Scale, check_scales
from evalnest.providers.http import certificates

DEFAULTS = ("relevance", "coherence", "task_adherence", "tool_call_accuracy")
_RESOURCE_KEY = re.compile(r"[0-9a-f]{32}|[0-9A-Za-z]{84}")
"""The two forms of an Azure resource's key."""
TOO_LARGE = Score.skipped(Cause.UNUSABLE, f"the item is over Foundry's limit of {MAX_ROW:,} bytes in a row")

Scored = dict[str, dict[str, Score]]


class FoundryEvaluator:
    """Azure AI Foundry's built-in evaluators, by name, and graders as dicts.

    `endpoint` is the project's, and `model` the deployment that judges; they default to
    FOUNDRY_PROJECT_ENDPOINT and FOUNDRY_MODEL. `token_provider` is a function, sync or async, that returns an
    Entra ID token. It is asked before each request, so it should cache. `api_key` takes a ready token:
    evaluations accept no resource key.

    `title` is each run's name in the portal. A run is cancelled after `run_timeout` seconds, or sooner if the
    source's timeout is shorter. Misuse raises `UsageError`.
    """

    def __init__(
        self,
        evaluators: str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]] | None = None,
        *,
        model: str | None = None,
        endpoint: str | None = None,
        api_key: str | None = None,
        token_provider: TokenProvider | None = None,
        matching_mode: str = "exact_match",
        scales: Mapping[str, Scale] | None = None,
        name: str = "foundry",
        title: str = "evalnest",
        batch_size: int = 100,
        batch_wait: float = 30.0,
        run_timeout: float = 300.0,
        poll_interval: float = 5.0,
        max_reply: int = MAX_REPLY,
    ) -> None:
        url, model = read_setting(endpoint, "FOUNDRY_PROJECT_ENDPOINT"), read_setting(model, "FOUNDRY_MODEL")
        if url is None:
            raise UsageError("Foundry needs the project's endpoint; set FOUNDRY_PROJECT_ENDPOINT")
        if api_key and token_provider:
            raise UsageError("give Foundry api_key or token_provider, not both")
        key = read_setting(api_key)
        if not (key or token_provider):
            key = azure_setting(url, "FOUNDRY_PROJECT_ENDPOINT", "FOUNDRY_API_KEY")
        if not key and not callable(token_provider):
            raise UsageError(
                "Foundry needs a credential; give token_provider, a function for an Entra ID token"
            )
        if key and _RESOURCE_KEY.fullmatch(key):
            raise UsageError(
                "Foundry's evaluations take Entra ID only, not a resource's key; give token_provider"
            )
        check_scales(scales := scales or {})
        criteria = []
        for each in DEFAULTS if evaluators is None else _listed(evaluators):
            if isinstance(each, str):
                criterion = builtin(each, model=model, matching_mode=matching_mode)
                optional = evaluators is None and each == "tool_call_accuracy"
                criteria.append(evolve(criterion.rescaled(scales.get(criterion.name)), optional=optional))
            else:
                criteria.append(grader(each, scales))
        root, mark, query = url.partition("?")
        url = f"{root.rstrip('/').removesuffix('/openai/v1')}/openai/v1{mark}{query}"
        check_limits(batch_size, batch_wait, run_timeout=run_timeout, poll_interval=poll_interval)
        self.name, self.batch_size, self.batch_wait = name, batch_size, batch_wait
        self.metrics = tuple(criterion.name for criterion in criteria)
        if len(set(self.metrics)) < len(criteria) or not criteria:
            raise UsageError(
                f"{name} needs at least one evaluator, each with its own name; got {self.metrics}"
            )
        if stray := set(scales) - set(self.metrics):
            raise UsageError(f"scales names {sorted(stray)}, but the evaluators are {list(self.metrics)}")
        self.timeout = run_timeout + 2 * CANCEL_TIMEOUT
        self.fingerprint = fingerprint([(each.definition, each.scale, each.optional) for each in criteria])
        self._criteria, self._title, self._token_provider = criteria, title, token_provider
        self._run_timeout, self._poll_interval = run_timeout, poll_interval
        self._endpoint = Endpoint(url, {"Authorization": f"Bearer {key}"} if key else {}, max_reply)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.metrics)})"

    async def evaluate(self, items: Sequence[Item], /) -> Answers:
        """Scores by item id and name. A fault gives skipped scores, and cancellation cancels the runs."""
        scored: Scored = {}
        # A run applies each criterion to each row, so items share one only if the same criteria apply.
        groups: defaultdict[tuple[Criterion, ...], list[Item]] = defaultdict(list)
        for item in items:
            known = scored[item.id or ""] = {}
            for criterion in self._criteria:
                if score := criterion.screen(item):
                    known[criterion.name] = excuse_missing_input(score) if criterion.optional else score
            waiting = [each for each in self._criteria if each.name not in known]
            asked = tuple(each.fit(each, item) if each.fit else each for each in waiting)
            if is_too_large(item, {name for each in asked for name in each.fields}):  # it would fail its run
                known |= {each.name: TOO_LARGE for each in asked}
            elif asked:
                groups[asked].append(item)
        async with anyio.create_task_group() as tasks:
            for criteria, members in groups.items():
                tasks.start_soon(self._score, criteria, members, scored)
        return scored

    async def _score(self, criteria: Sequence[Criterion], items: Sequence[Item], scored: Scored) -> None:
        await anyio.to_thread.run_sync(certificates, abandon_on_cancel=True)
        run, lost = HostedRun(self._endpoint, self._token_provider, criteria, items), LEFT_OUT
        try:
            with anyio.fail_after(self._run_timeout):
                await run.execute(self._title, self._poll_interval)
        except TimeoutError:
            lost = Score.skipped(Cause.TIMEOUT, f"no results in {self._run_timeout:g} s (run_timeout)")
        except Exception as error:
            lost = Score.skipped(Cause.OUTAGE if isinstance(error, Outage) else Cause.ERROR, describe(error))
        finally:
            await run.aclose()
        for row_id, item in run.items.items():
            for criterion in criteria:
                score = criterion.qualified(run.score(row_id, criterion) or lost, item)
                scored[item.id or ""][criterion.name] = run.origin.stamp(score)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
