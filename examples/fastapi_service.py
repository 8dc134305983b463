"""A chat service whose answers are evaluated in the background.

Run: pip install fastapi uvicorn && python examples/fastapi_service.py [PORT]

    curl localhost:8000/chat --json '{"message": "Where is order 1042?"}'
    curl -N localhost:8000/events
    curl localhost:8000/health

With JOURNAL set to a folder, every worker records there, and `evalnest report` sees them all:

    JOURNAL=runs/live uvicorn examples.fastapi_service:app --workers 2
    evalnest report runs/live --since 1h

The agent is a small rule-based one: put yours in its place. With OPENAI_API_KEY or OPENAI_BASE_URL set, the
model JUDGE_MODEL judges it. Reasons can quote conversations, so keep /events and /health behind your login.
"""

import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import attrs
import uvicorn
from fastapi import FastAPI, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

import evalnest
from evalnest import Source, metrics
from evalnest.providers import OpenAIJudge
from evalnest.testing import ScriptedJudge

ORDERS = {"1042": "on its way", "1043": "being packed"}
MODEL_SECONDS = 0.02
"""The agent pauses this long where a real one would wait for its model."""


async def agent(message: str) -> list[dict[str, Any]]:
    """Returns all that it did as Chat Completions messages, so that its tool calls are scored too."""
    await asyncio.sleep(MODEL_SECONDS)
    if not (number := re.search(r"\d+", message)):
        return [{"role": "assistant", "content": "What is your order number?"}]
    status = ORDERS.get(order := number[0])
    lookup = {"name": "find_order", "arguments": json.dumps({"order": order})}
    return [
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": lookup}]},
        {"role": "tool", "tool_call_id": "1", "content": status or "Error: no such order"},
        {"role": "assistant", "content": f"Order {order} is {status or 'unknown to us'}."},
    ]


def choose_judge() -> OpenAIJudge | ScriptedJudge:
    if os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL"):
        return OpenAIJudge(os.getenv("JUDGE_MODEL", "gpt-4o-mini"))
    print("The judge is a scripted stand-in. Set OPENAI_API_KEY or OPENAI_BASE_URL for real verdicts.")
    return ScriptedJudge()


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    judge = choose_judge()
    sources = [
        Source("local", [metrics.non_empty(), metrics.tool_success()]),
        # To judge every failed run and 2% of the rest, add sample=evalnest.errors_and(0.02).
        Source("judged", [metrics.relevance(judge)], timeout=10, queue=1000),
    ]
    async with evalnest.open_service(sources, journal=os.getenv("JOURNAL"), drain=5) as service:
        run = service.snapshot().info.id
        yield {"service": service, "agent": service.record(agent), "run": run, "judge": judge.model}


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    message: str


@app.post("/chat")
async def chat(question: Question, request: Request) -> dict[str, str]:
    messages = await request.state.agent(question.message)
    return {"reply": messages[-1]["content"]}


@app.get("/events", response_class=EventSourceResponse)
async def events(
    request: Request, last_event_id: Annotated[str, Header()] = ""
) -> AsyncIterator[ServerSentEvent]:
    """Every event that the service still holds, or those after `Last-Event-ID`, and then the new ones."""
    # Numbers start again with each process, so an id also names its run.
    run = request.state.run
    seen = re.fullmatch(rf"{run}:(\d{{1,18}})", last_event_id)
    async for event in request.state.service.events(after=int(seen[1]) if seen else 0):
        yield ServerSentEvent(id=f"{run}:{event.sequence}", event=event.type, raw_data=event.to_json())


@app.get("/health")
async def health(request: Request) -> dict[str, Any]:
    """Always 200: a sick judge is no reason to take the chat service out of rotation."""
    sources = request.state.service.statistics().sources
    return {
        "evaluation": "ok" if all(each.breaker == "closed" for each in sources.values()) else "degraded",
        "judge": request.state.judge,
        "sources": {
            name: attrs.asdict(each) | {"submitted": each.submitted} for name, each in sources.items()
        },
    }


if __name__ == "__main__":
    # An event stream never ends by itself, and without this limit uvicorn would wait for it at shutdown.
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=2)
