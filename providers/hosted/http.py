"""An evaluator behind any URL: one POST for each batch, in the JSON contract of docs/hosted.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import anyio
from attrs import asdict

from evalnest.model import Answers, Cause, EvalnestError, Item, Outage, Score, ToolCall, UsageError
from evalnest.model.fingerprint import fingerprint
from evalnest.providers.endpoint import MAX_REPLY, Endpoint
from evalnest.providers.hosted.inputs import check_limits, lacking, to_needs
from evalnest.providers.hosted.results import LEFT_OUT, MAX_TEXT, Origin, agreed, error_of, reason_of, text_of
from evalnest.providers.hosted.scale import Scale, check_scales
from evalnest.providers.http import HTTPClient, certificates
from evalnest.transcripts import to_chat, tools_to_chat
from evalnest.transcripts.coerce import Fields, fields_of


class HTTPEvaluator:
    """An evaluator that POSTs batches of items to your own service at `url`, and reads their scores.

    `metrics` names what the service scores: a list of names on 0..1, or a `Scale` for each name.
    An item that lacks one of `needs` is not measured, and is not sent. Misuse raises `UsageError`.
    """

    def __init__(
        self,
        url: str,
        metrics: str | Iterable[str] | Mapping[str, Scale],
        *,
        needs: str | Iterable[str] = ("query", "response"),
        headers: Mapping[str, str] | None = None,
        name: str = "http",
        batch_size: int = 100,
        batch_wait: float = 0.5,
        request_timeout: float = 60.0,
        max_reply: int = MAX_REPLY,
    ) -> None:
        check_limits(batch_size, batch_wait, request_timeout=request_timeout)
        if not isinstance(metrics, Mapping):
            metrics = dict.fromkeys([metrics] if isinstance(metrics, str) else metrics, Scale())
        if not metrics:
            raise UsageError("name at least one metric that the service scores")
        check_scales(metrics)
        self._scales: dict[str, Scale] = dict(metrics)
        self._endpoint = Endpoint(url, dict(headers or {}), max_reply)
        self._needs, self._request_timeout = to_needs(needs), request_timeout
        self.name, self.metrics = name, tuple(metrics)
        self.batch_size, self.batch_wait, self.timeout = batch_size, batch_wait, request_timeout + 1
        self.fingerprint = fingerprint([url.partition("?")[0].rpartition("@")[2], self._scales, self._needs])

    def __repr__(self) -> str:
        return f"HTTPEvaluator({self._endpoint.host}, {list(self.metrics)})"

    async def evaluate(self, items: Sequence[Item], /) -> Answers:
        """Scores by item id and name. A fault gives skipped scores."""
        screened = {item.id or "": lacking(item, self._needs) for item in items}
        sent = [item for item in items if screened[item.id or ""] is None]
        reply, lost = await self._ask(sent) if sent else ({}, LEFT_OUT)
        origin = Origin(text_of(reply.get("run_id")), text_of(reply.get("report_url")))
        found: defaultdict[tuple[str, str], list[Score]] = defaultdict(list)
        for result in map(fields_of, reply.get("results", ())):
            if (metric := text_of(result.get("metric"))) in self._scales:
                found[str(result.get("id")), metric].append(_read(result, self._scales[metric]))
        return {
            id: {
                name: known or origin.stamp(agreed(found[id, name], self._endpoint) or lost)
                for name in self.metrics
            }
            for id, known in screened.items()
        }

    async def _ask(self, items: Sequence[Item]) -> tuple[Fields, Score]:
        """The reply, and the score to give an item that has no result in it."""
        await anyio.to_thread.run_sync(certificates, abandon_on_cancel=True)
        try:
            with anyio.fail_after(self._request_timeout):
                body = {"metrics": self.metrics, "items": [_to_json(item) for item in items]}
                async with aclosing(HTTPClient()) as http:
                    reply = fields_of(await http.request(self._endpoint, body=body))
        except TimeoutError:
            return {}, Score.skipped(Cause.TIMEOUT, f"no reply in {self._request_timeout:g} s")
        except EvalnestError as error:
            return {}, Score.skipped(Cause.OUTAGE if isinstance(error, Outage) else Cause.ERROR, str(error))
        if not isinstance(reply.get("results"), list):
            why = self._endpoint.redact(error_of(reply) or 'the reply holds no list under "results"')
            return {}, Score.skipped(Cause.ERROR, why[:MAX_TEXT])
        return reply, LEFT_OUT


def _to_json(item: Item) -> dict[str, Any]:
    calls, expected = item.tool_calls, item.expected_calls
    return {
        "id": item.id,
        "query": item.query,
        "response": item.response,
        "messages": to_chat([*item.query_messages, *item.response_messages]),
        "tool_calls": calls and [_call(call) for call in calls],
        "tools": item.tools and tools_to_chat(item.tools),
        "context": item.passages or None,
        "expected_output": item.expected_output,
        "references": item.references or None,
        "goal": item.goal,
        "expected_calls": expected and [asdict(call, recurse=False) for call in expected],
    }


def _call(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments, "result": call.result, "outcome": call.outcome}


def _read(result: Fields, scale: Scale) -> Score:
    reason, raw = reason_of(result), result.get("score")
    if error := error_of(result):
        return Score.skipped(Cause.UNUSABLE, f"the service could not score it: {error}")
    if result.get("applicable") is False:
        return Score.not_applicable(reason or "so says the service")
    return scale.score(
        int(raw) if isinstance(raw, bool) and (scale.low, scale.high) == (0, 1) else raw, reason
    )
