"""An Evals API for the loopback server, as Azure AI Foundry serves it. Its scores are scripted."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import define, field

from evalnest.testing.evals_rules import (
    HARMS,
    NEED_DEFINITIONS,
    OVERLAPS,
    Refused,
    builtin_name,
    check_eval,
    check_run,
    mapped_inputs,
    require,
)
from evalnest.testing.replies import Raw, Reply, Request
from evalnest.testing.server import LoopbackServer

Json = dict[str, Any]
Scripted = float | Mapping[str, Any] | None
"""A raw score; fields that replace those of the usual result; or None for the best score."""

REASON = "A scripted result from the loopback Evals API."
_PATH = re.compile(r"(.*)/evals(?:/([^/]+)/runs(?:/([^/]+)(?:/(cancel|output_items))?)?)?")
_ONE_TO_FIVE = (
    *("relevance", "coherence", "fluency", "groundedness", "similarity"),
    *("response_completeness", "intent_resolution", "tool_call_accuracy", "retrieval"),
)


@define
class EvalsRun:
    """One run that the service was given."""

    id: str
    eval_id: str
    criteria: list[Json]
    rows: list[Json]
    status: str = "queued"
    outputs: list[Json] = field(factory=list, repr=False)

    def seen(self, name: str, index: int = 0) -> Json:
        """What the evaluator `name` reads of a row, by parameter. It drops the user's part of a response."""
        criterion = next(each for each in self.criteria if each["name"] == name)
        inputs = mapped_inputs(criterion, self.rows[index])
        if isinstance(response := inputs.get("response"), list):
            inputs["response"] = [message for message in response if message["role"] in ("assistant", "tool")]
        return inputs


class EvalsService:
    """Adds the Evals API to `server`, and answers a request that breaks the protocol with a 4xx.

    `scores` gives raw scores by criterion name, or is a function of that name and the row. `ending` is the
    status in which a run ends, or a function of the run; "in_progress" never ends. `edit` may change, drop
    or reorder a completed run's output items. To play a fault, route it on the server and call the service
    for the other requests.
    """

    def __init__(
        self,
        server: LoopbackServer,
        scores: Mapping[str, Scripted] | Callable[[str, Json], Scripted] | None = None,
        *,
        ending: str | Callable[[EvalsRun], str] = "completed",
        edit: Callable[[list[Json]], list[Json]] = list,
        page_size: int = 100,
    ) -> None:
        self.runs: list[EvalsRun] = []
        self._server, self._scores, self._ending = server, scores or {}, ending
        self._edit, self._page_size = edit, page_size
        self._evals: dict[str, Json] = {}
        for method in ("GET", "POST"):
            server.route(method, _PATH.pattern, self)

    @property
    def endpoint(self) -> str:
        """A Foundry project's endpoint."""
        return f"{self._server.origin}/api/projects/loopback"

    def __call__(self, request: Request) -> Reply:
        try:
            return Raw(self._answer(request))
        except Refused as refusal:
            return refusal.fault

    def _answer(self, request: Request) -> Json:
        token = re.fullmatch(r"Bearer (\S+)", request.headers.get("authorization", ""))
        if not token or (token[1].isalnum() and len(token[1]) in (32, 84)):  # a resource's key
            raise Refused("an Entra ID token is required", "invalid_api_key", 401)
        path = _PATH.fullmatch(request.path)
        root, eval_id, run_id, action = path.groups() if path else ("", None, None, None)
        run = next((run for run in self.runs if (run.eval_id, run.id) == (eval_id, run_id)), None)
        match request.method, eval_id in self._evals, run, action:
            case "POST", False, None, None if eval_id is None and root.endswith("/openai/v1"):
                return self._create_eval(_body(request))
            case "POST", True, None, None if eval_id and run_id is None:
                return self._create_run(eval_id, _body(request))
            case "GET", True, None, None if run_id is None:
                runs = [self._describe(run) for run in self.runs if run.eval_id == eval_id]
                return self._page(runs, request.query)
            case "GET", _, EvalsRun() as found, None:
                return self._poll(found)
            case "POST", _, EvalsRun() as found, "cancel":
                require(found.status in ("queued", "in_progress"), "the run has already ended")
                found.status = "canceled"
                return self._describe(found)
            case "GET", _, EvalsRun() as found, "output_items":
                return self._page(found.outputs, request.query)
        raise Refused(f"nothing is at {request.method} {request.path}", "not_found", 404)

    def _create_eval(self, body: Json) -> Json:
        check_eval(body)
        id = f"eval_{len(self._evals) + 1}"
        criteria = [criterion | {"id": criterion["name"]} for criterion in body["testing_criteria"]]
        self._evals[id] = body | {"id": id, "object": "eval", "created_at": 0, "testing_criteria": criteria}
        return self._evals[id]

    def _create_run(self, eval_id: str, body: Json) -> Json:
        definition = self._evals[eval_id]
        check_run(body, definition)
        rows = [row["item"] for row in body["data_source"]["source"]["content"]]
        self.runs.append(
            EvalsRun(f"evalrun_{len(self.runs) + 1}", eval_id, definition["testing_criteria"], rows)
        )
        return self._describe(self.runs[-1])

    def _poll(self, run: EvalsRun) -> Json:
        if run.status == "queued":
            run.status = "in_progress"
        elif run.status == "in_progress":
            run.status = self._ending(run) if callable(self._ending) else self._ending
            if run.status == "completed":
                # No order is promised, so none is kept.
                run.outputs = self._edit([self._output(run, i) for i in reversed(range(len(run.rows)))])
        return self._describe(run)

    def _describe(self, run: EvalsRun) -> Json:
        error = {"code": "server_error", "message": "a scripted failure"} if run.status == "failed" else None
        return {
            "object": "eval.run",
            "id": run.id,
            "eval_id": run.eval_id,
            "status": run.status,
            "report_url": f"{self._server.origin}/reports/{run.id}",
            "error": error,
        }

    def _output(self, run: EvalsRun, index: int) -> Json:
        results = [
            _skipped(criterion, run.seen(criterion["name"], index))
            or self._result(criterion, run.rows[index])
            for criterion in run.criteria
        ]
        return {
            "object": "eval.run.output_item",
            "id": f"outputitem_{run.id}_{index}",
            "run_id": run.id,
            "eval_id": run.eval_id,
            "created_at": 0,
            "status": "pass" if all(result["passed"] for result in results) else "fail",
            "datasource_item_id": index,
            "datasource_item": run.rows[index],
            "results": results,
            "sample": {"error": None},
        }

    def _result(self, criterion: Json, row: Json) -> Json:
        name, kind = criterion["name"], builtin_name(criterion)
        best = 0 if kind in HARMS else 5 if kind in _ONE_TO_FIVE else criterion.get("range", (0, 1))[1]
        mark = (
            3
            if kind in (*HARMS, *_ONE_TO_FIVE)
            else criterion.get("pass_threshold", 0.5 if kind in OVERLAPS else best)
        )
        given = self._scores(name, row) if callable(self._scores) else self._scores.get(name)
        score = best if given is None or isinstance(given, Mapping) else given
        passed = score <= mark if kind in HARMS else score >= mark
        usual = {"name": criterion["id"], "score": score, "passed": passed, "reason": REASON}
        return usual | dict(given) if isinstance(given, Mapping) else usual

    def _page(self, members: list[Json], query: Mapping[str, str]) -> Json:
        limit, ids = query.get("limit", "20"), [member.get("id") for member in members]
        require(limit.isdigit() and 1 <= int(limit) <= 100, "limit must be from 1 to 100")
        require("after" not in query or query["after"] in ids, "after is not the id of a member")
        start = ids.index(query["after"]) + 1 if "after" in query else 0
        end = start + min(int(limit), self._page_size)
        first, last = (ids[start], ids[:end][-1]) if ids[start:] else (None, None)
        page = {"object": "list", "data": members[start:end], "has_more": end < len(members)}
        return page | {"first_id": first, "last_id": last}


def _skipped(criterion: Json, seen: Json) -> Json | None:
    """Three evaluators skip a row in which a call names an undefined tool."""
    if builtin_name(criterion) not in NEED_DEFINITIONS or not isinstance(seen["response"], list):
        return None
    parts = [
        part for each in seen["response"] if isinstance(each["content"], list) for part in each["content"]
    ]
    called = {part["name"] for part in parts if part["type"] == "tool_call"}
    if called <= {tool["name"] for tool in seen["tool_definitions"]}:
        return None
    reason = "Not applicable: a definition of each called tool must be provided."
    return {"name": criterion["id"], "status": "skipped", "score": None, "passed": True, "reason": reason}


def _body(request: Request) -> Json:
    def refuse(constant: str) -> None:
        raise Refused(f"{constant} is not JSON")

    require(request.headers.get("content-type") == "application/json", "the body must be application/json")
    body: Json = json.loads(request.body, parse_constant=refuse)
    return body
