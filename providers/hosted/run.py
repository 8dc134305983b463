"""One hosted run: create it, poll it, read every page, and cancel it if it is given up."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import anyio

from evalnest.model import EvalnestError, Item, Outage
from evalnest.providers.hosted import rows
from evalnest.providers.hosted.criteria import Criterion
from evalnest.providers.hosted.results import Origin, error_of, text_of
from evalnest.transcripts.plain import Fields, fields_of, several

if TYPE_CHECKING:
    from evalnest.providers.hosted.client import EvalsClient

PAGE = 100
FIRST_POLL = 0.1
_ENDED = ("completed", "failed", "canceled", "cancelled")


class HostedRun:
    """What it has learnt stays readable after `carry_out` fails or is cancelled."""

    def __init__(self, client: "EvalsClient", criteria: Sequence[Criterion], items: Sequence[Item]) -> None:
        self._client, self._criteria = client, criteria
        self.items = {f"row-{number}": item for number, item in enumerate(items, 1)}
        self.outputs: dict[str, list[Fields]] = {}
        """The output items of each row."""
        self.names = {criterion.name: criterion.name for criterion in criteria}
        """The criterion that each result's name stands for."""
        self.origin = Origin()
        self._runs_path: str | None = None
        self._ended = False

    async def carry_out(self, title: str, poll_interval: float) -> None:
        run = await self._create(title)
        path = f"{self._runs_path}/{_path_id(run)}"
        pause = FIRST_POLL
        while not self._note(run):
            await anyio.sleep(pause := min(2 * pause, poll_interval))
            with suppress(Outage):  # the run goes on, whether or not it can be seen
                run = await self._client.get(path)
        if run["status"] != "completed":
            why = self._client.redact(error_of(run) or "the service gave no reason")
            raise EvalnestError(f"the hosted run {self.origin.run_id} ended as {run['status']}: {why}")
        await self._read_pages(f"{path}/output_items")

    async def cancel(self) -> None:
        """Stop the run if it may still be going. A run whose creation got no reply is looked up."""
        if self._runs_path is None or self._ended:
            return
        with suppress(EvalnestError):
            runs: Any = [{"id": self.origin.run_id}]
            if self.origin.run_id is None:
                runs = (await self._client.get(self._runs_path)).get("data")
            for run in several(runs):
                await self._client.post(f"{self._runs_path}/{_path_id(fields_of(run))}/cancel", {})

    async def _create(self, title: str) -> Fields:
        fields = list(dict.fromkeys(name for criterion in self._criteria for name in criterion.fields))
        content = [{"item": rows.row(row_id, item, fields)} for row_id, item in self.items.items()]
        config = {"type": "custom", "item_schema": rows.schema(fields), "include_sample_schema": True}
        asked = [criterion.wire for criterion in self._criteria]
        created = await self._client.post(
            "/evals", {"name": title, "data_source_config": config, "testing_criteria": asked}
        )
        # OpenAI names a result after the id that it gave the criterion, and Foundry after its name.
        for criterion in map(fields_of, several(created.get("testing_criteria"))):
            if (id := text_of(criterion.get("id"))) and (name := text_of(criterion.get("name"))):
                self.names.setdefault(id, name)
        self._runs_path = f"/evals/{_path_id(created)}/runs"
        source = {"type": "jsonl", "source": {"type": "file_content", "content": content}}
        return await self._client.post(self._runs_path, {"name": title, "data_source": source})

    def _note(self, run: Fields) -> bool:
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
            page = await self._client.get(path, limit=PAGE, **cursor)
            before, last = len(seen), None
            for output in map(fields_of, several(page.get("data"))):
                last = text_of(output.get("id")) or last
                row_id = text_of(fields_of(output.get("datasource_item")).get(rows.ROW_ID)) or ""
                if (last, row_id) not in seen and row_id in self.items:
                    self.outputs.setdefault(row_id, []).append(output)
                seen.add((last, row_id))
            after = text_of(page.get("last_id")) or last
            if page.get("has_more") is False or after is None or len(seen) == before:
                return
            cursor = {"after": after}


def _path_id(created: Fields) -> str:
    if id := text_of(created.get("id")):
        return quote(id, safe="")
    raise EvalnestError("the service's reply holds no id; check that the URL is that of an Evals API")
