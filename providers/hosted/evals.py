"""Evaluators on the Evals API: Azure AI Foundry's built-in ones, and OpenAI's graders."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import anyio
from attrs import evolve

from evalnest.model import Answers, Cause, Item, Outage, Score, UsageError
from evalnest.model.errors import describe
from evalnest.model.fingerprint import fingerprint
from evalnest.model.metric import excuse_missing_input
from evalnest.providers.hosted.criteria import Criterion, builtin, grader
from evalnest.providers.hosted.limits import check_limits
from evalnest.providers.hosted.results import LEFT_OUT, agreed, error_of, read_result, text_of
from evalnest.providers.hosted.run import HostedRun
from evalnest.providers.hosted.scale import Scale, check_scales
from evalnest.providers.http import MAX_REPLY, Endpoint
from evalnest.providers.judges.settings import OPENAI_URL, TokenProvider, read_setting
from evalnest.transcripts.plain import fields_of, several

if TYPE_CHECKING:
    from evalnest.providers.hosted.client import EvalsClient

CANCEL_TIMEOUT = 4.0
"""Under the five seconds that a cancelled call gets to clean up."""
DEFAULTS = ("relevance", "coherence", "task_adherence", "tool_call_accuracy")

Scored = dict[str, dict[str, Score]]


class Options(TypedDict, total=False):
    title: str
    """What the service's portal calls each run."""
    batch_size: int
    batch_wait: float
    run_timeout: float
    """Seconds before a hosted run is cancelled. A source's own timeout can only cut it shorter."""
    poll_interval: float
    max_reply: int


class EvalsEvaluator:
    """Holds settings only. Each batch opens a client of its own on the caller's loop, and closes it."""

    def __init__(
        self,
        name: str,
        criteria: Sequence[Criterion],
        scales: Mapping[str, Scale],
        url: str,
        key: str | None,
        token_provider: TokenProvider | None = None,
        *,
        title: str = "evalnest",
        batch_size: int = 100,
        batch_wait: float = 30.0,
        run_timeout: float = 300.0,
        poll_interval: float = 5.0,
        max_reply: int = MAX_REPLY,
    ) -> None:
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
        self.fingerprint = fingerprint([(each.wire, each.scale, each.side) for each in criteria])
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
                    known[criterion.name] = excuse_missing_input(score) if criterion.side else score
            if asked := tuple(each for each in self._criteria if each.name not in known):
                groups[asked].append(item)
        async with anyio.create_task_group() as tasks:
            for criteria, members in groups.items():
                tasks.start_soon(self._score, criteria, members, scored)
        return scored

    async def _score(self, criteria: Sequence[Criterion], items: Sequence[Item], scored: Scored) -> None:
        client = await anyio.to_thread.run_sync(self._connect, abandon_on_cancel=True)
        run, lost = HostedRun(client, criteria, items), LEFT_OUT
        try:
            with anyio.fail_after(self._run_timeout):
                await run.carry_out(self._title, self._poll_interval)
        except TimeoutError:
            lost = Score.skipped(Cause.TIMEOUT, f"no results in {self._run_timeout:g} s (run_timeout)")
        except Exception as error:
            lost = Score.skipped(Cause.OUTAGE if isinstance(error, Outage) else Cause.ERROR, describe(error))
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    with anyio.move_on_after(CANCEL_TIMEOUT):
                        await run.cancel()
                finally:
                    await client.aclose()
        for row_id, item in run.items.items():
            for criterion in criteria:
                score = agreed(_read(run, row_id, criterion), client.redact) or lost
                scored[item.id or ""][criterion.name] = run.origin.stamp(score)

    def _connect(self) -> "EvalsClient":
        """Runs in a thread: importing the SDK takes most of a second. No connection is made yet."""
        from evalnest.providers.hosted.client import EvalsClient

        return EvalsClient(self._endpoint, self._token_provider, is_openai=isinstance(self, OpenAIGraders))


def _read(run: HostedRun, row_id: str, criterion: Criterion) -> list[Score]:
    scores = []
    for output in run.outputs.get(row_id, ()):
        results = map(fields_of, several(output.get("results")))
        own = [each for each in results if run.names.get(text_of(each.get("name")) or "") == criterion.name]
        # An evaluator may report side figures, such as precision, under its own name.
        own = [each for each in own if each.get("metric") == criterion.name] or own
        if not own and (error := error_of(output.get("sample"))):
            own = [{"error": error}]
        scores += [read_result(result, criterion) for result in own]
    return scores


class FoundryEvaluator(EvalsEvaluator):
    """Azure AI Foundry's built-in evaluators, by name, and graders as dicts.

    `endpoint` is the project's, and `model` the deployment that judges; they default to
    FOUNDRY_PROJECT_ENDPOINT and FOUNDRY_MODEL. `token_provider` is a function, sync or async, that returns an
    Entra ID token. It is asked before each request, so it should cache. Misuse raises `UsageError`.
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
        **options: Unpack[Options],
    ) -> None:
        url, model = read_setting(endpoint, "FOUNDRY_PROJECT_ENDPOINT"), read_setting(model, "FOUNDRY_MODEL")
        if url is None:
            raise UsageError("Foundry needs the project's endpoint; set FOUNDRY_PROJECT_ENDPOINT")
        if api_key and token_provider:
            raise UsageError("give Foundry api_key or token_provider, not both")
        key = None if token_provider else read_setting(api_key, "FOUNDRY_API_KEY")
        if not key and not callable(token_provider):
            raise UsageError("Foundry needs a credential; give a function as token_provider, or an api_key")
        check_scales(scales := scales or {})
        criteria = []
        for each in DEFAULTS if evaluators is None else _listed(evaluators):
            if isinstance(each, str):
                criterion = builtin(each, model=model, matching_mode=matching_mode)
                side = evaluators is None and each == "tool_call_accuracy"
                criteria.append(evolve(criterion.rescaled(scales.get(criterion.name)), side=side))
            else:
                criteria.append(grader(each, scales))
        root, mark, query = url.partition("?")
        url = f"{root.rstrip('/').removesuffix('/openai/v1')}/openai/v1{mark}{query}"
        super().__init__(name, criteria, scales, url, key, token_provider, **options)


class OpenAIGraders(EvalsEvaluator):
    """Graders in the form of the Evals API's `testing_criteria`, on OpenAI or a compatible server.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. Misuse raises `UsageError`.
    """

    def __init__(
        self,
        graders: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        scales: Mapping[str, Scale] | None = None,
        name: str = "openai",
        **options: Unpack[Options],
    ) -> None:
        url = read_setting(base_url, "OPENAI_BASE_URL") or OPENAI_URL
        key = read_setting(api_key, "OPENAI_API_KEY")
        if key is None and url.rstrip("/") == OPENAI_URL:
            raise UsageError("the graders have no API key; set OPENAI_API_KEY")
        check_scales(scales := scales or {})
        criteria = [grader(each, scales) for each in _listed(graders)]
        super().__init__(name, criteria, scales, url, key, **options)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
