"""One hosted run: create it, poll it, read every page, and cancel it if it is given up."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import anyio

from evalnest.model import EvalnestError, Item, Outage, Score
from evalnest.model.errors import describe
from evalnest.providers.endpoint import Endpoint, TokenProvider
from evalnest.providers.hosted import rows
from evalnest.providers.hosted.criteria import Criterion
from evalnest.providers.hosted.results import MAX_TEXT, Origin, agreed, error_of, read_result, text_of
from evalnest.providers.http import HTTPClient
from evalnest.transcripts.coerce import Fields, fields_of, several

PAGE = 100
FIRST_POLL = 0.1
RETRIES = 3
REQUEST_TIMEOUT = 60.0
CANCEL_TIMEOUT = 4.0
"""Under the five seconds that a cancelled call gets to clean up."""
_ENDED = ("completed", "failed", "canceled", "cancelled")


class HostedRun:
    """Use it on one loop, and close it. Results that were read stay available if `execute` fails."""

    def __init__(
        self,
        endpoint: Endpoint,
        token_provider: TokenProvider | None,
        criteria: Sequence[Criterion],
        items: Sequence[Item],
    ) -> None:
        self._endpoint, self._token_provider, self._criteria = endpoint, token_provider, criteria
        self._http = HTTPClient(retries=RETRIES, timeout=REQUEST_TIMEOUT)
        self.items = {f"row-{number}": item for number, item in enumerate(items, 1)}
        self._outputs: dict[str, list[Fields]] = {}
        """The output items of each row."""
        self._names = {criterion.name: criterion.name for criterion in criteria}
        """The criterion that each result's name stands for."""
        self.origin = Origin()
        self._runs_path: str | None = None
        self._ended = False

    async def execute(self, title: str, poll_interval: float) -> None:
        run = await self._create(title)
        path = f"{self._runs_path}/{_path_id(run)}"
        pause = FIRST_POLL
        while not self._update(run):
            await anyio.sleep(pause := min(2 * pause, poll_interval))
            with suppress(Outage):  # the run goes on even if a poll fails
                run = await self._request(path)
        if run["status"] != "completed":
            why = self._endpoint.redact(error_of(run) or "the service gave no reason")[:MAX_TEXT]
            raise EvalnestError(f"the hosted run {self.origin.run_id} ended as {run['status']}: {why}")
        await self._read_pages(f"{path}/output_items")

    def score(self, row_id: str, criterion: Criterion) -> Score | None:
        """The row's score, or None if no result for it was read."""
        scores = []
        for output in self._outputs.get(row_id, ()):
            results = map(fields_of, several(output.get("results")))
            own = [r for r in results if self._names.get(text_of(r.get("name")) or "") == criterion.name]
            # An evaluator may report extra figures, such as precision, under its own name.
            own = [result for result in own if result.get("metric") == criterion.name] or own
            if not own and (error := error_of(output.get("sample"))):
                own = [{"error": error}]
            read = [read_result(result, criterion) for result in own]
            failed = [score for score in read if score.value == 0] if criterion.by_verdict else []
            scores += failed or read
        return agreed(scores, self._endpoint)

    async def aclose(self) -> None:
        try:
            with anyio.move_on_after(CANCEL_TIMEOUT, shield=True):
                await self._cancel()
        finally:
            await self._http.aclose()

    async def _request(self, path: str, body: Any = None, **query: Any) -> Fields:
        if self._token_provider is not None:
            try:
                given = await anyio.to_thread.run_sync(self._token_provider, abandon_on_cancel=True)
                token = await given if inspect.isawaitable(given) else given
            except Exception as error:
                raise EvalnestError(f"the token provider failed: {describe(error):.300}") from error
            self._endpoint = self._endpoint.with_token(token)
        reply = await self._http.request(self._endpoint, path, body, **query)
        if not isinstance(reply, dict):
            raise EvalnestError(f"the reply from {self._endpoint.host} is not a JSON object")
        return reply

    async def _cancel(self) -> None:
        """Stop the run if it may still be going. A run whose creation got no reply is looked up."""
        if self._runs_path is None or self._ended:
            return
        with suppress(EvalnestError):
            runs: Any = [{"id": self.origin.run_id}]
            if self.origin.run_id is None:
                runs = (await self._request(self._runs_path)).get("data")
            for run in several(runs):
                await self._request(f"{self._runs_path}/{_path_id(fields_of(run))}/cancel", {})

    async def _create(self, title: str) -> Fields:
        fields = list(dict.fromkeys(name for criterion in self._criteria for name in criterion.fields))
        content = [{"item": rows.row(row_id, item, fields)} for row_id, item in self.items.items()]
        config = {"type": "custom", "item_schema": rows.schema(fields), "include_sample_schema": True}
        asked = [criterion.definition for criterion in self._criteria]
        created = await self._request(
            "/evals", {"name": title, "data_source_config": config, "testing_criteria": asked}
        )
        # A grader's result may be named after the id that the service gave its criterion.
        for criterion in map(fields_of, several(created.get("testing_criteria"))):
            if (id := text_of(criterion.get("id"))) and (name := text_of(criterion.get("name"))):
                self._names.setdefault(id, name)
        self._runs_path = f"/evals/{_path_id(created)}/runs"
        source = {"type": "jsonl", "source": {"type": "file_content", "content": content}}
        return await self._request(self._runs_path, {"name": title, "data_source": source})

    def _update(self, run: Fields) -> bool:
        self.origin = Origin(
            self.origin.run_id or text_of(run.get("id")),
            text_of(run.get("report_url")) or self.origin.report_url,
        )
        self._ended = run.get("status") in _ENDED
        return self._ended

    async def _read_pages(self, path: str) -> None:
        """Ends on a page that brings nothing new, and on far more output items than were sent."""
        seen: set[tuple[str | None, str]] = set()
        cursor: Mapping[str, str] = {}
        while len(seen) <= 2 * len(self.items) + PAGE:
            page = await self._request(path, limit=PAGE, **cursor)
            before, last = len(seen), None
            for output in map(fields_of, several(page.get("data"))):
                last = text_of(output.get("id")) or last
                row_id = text_of(fields_of(output.get("datasource_item")).get(rows.ROW_ID)) or ""
                if (last, row_id) not in seen and row_id in self.items:
                    self._outputs.setdefault(row_id, []).append(output)
                seen.add((last, row_id))
            after = text_of(page.get("last_id")) or last
            if page.get("has_more") is False or after is None or len(seen) == before:
                return
            cursor = {"after": after}


def _path_id(created: Fields) -> str:
    if id := text_of(created.get("id")):
        return quote(id, safe="")
    raise EvalnestError("the service's reply holds no id; check that the URL is that of an Evals API")
