"""What `evalnest serve` costs for each five-span trace, from the socket to the journal.

Run: python benchmarks/serve.py [--traces 10000]

The server is the real command, in a process of its own on one core, with three code metrics. The figure is
traces for each second of its CPU time, from its first request until all are scored and stored.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evalnest.journal import JournalReader
from harness.tables import duration, header, row

GOAL = 1000
SUITE = """
from evalnest import metrics
sources = [metrics.non_empty(), metrics.tool_success(), metrics.latency(10)]
"""


def add_trace(spans, number):
    """A request, an agent, and two model calls with a tool between them."""
    call = {"type": "tool_call", "id": f"c{number}", "name": "find_order", "arguments": {"order": number}}
    asked = {"role": "user", "parts": [{"type": "text", "content": f"Where is order {number}?"}]}
    called = {"role": "assistant", "parts": [call]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": call["id"], "response": "sent"}]}
    answer = {"role": "assistant", "parts": [{"type": "text", "content": f"Order {number} is on its way."}]}

    def chat(inputs, output):
        return {
            "operation.name": "chat",
            "request.model": "gpt-4o-mini",
            "input.messages": json.dumps(inputs),
            "output.messages": json.dumps([output]),
            "usage.input_tokens": 90,
            "usage.output_tokens": 12,
        }

    tool = {"operation.name": "execute_tool", "tool.name": "find_order", "tool.call.id": call["id"]}
    for id, parent, start, end, facts in (
        (3, 2, 2, 3, chat([asked], called)),
        (4, 2, 4, 5, tool | {"tool.call.result": "sent"}),
        (5, 2, 6, 7, chat([asked, called, result], answer)),
        (2, 1, 1, 8, {"operation.name": "invoke_agent", "agent.name": "shop"}),
        (1, 0, 0, 9, {}),
    ):
        span = spans.add(
            trace_id=(number + 1).to_bytes(16),
            span_id=id.to_bytes(8),
            parent_span_id=parent.to_bytes(8) if parent else b"",
            name=facts.get("operation.name", "POST /chat"),
            start_time_unix_nano=1_800_000_000 * 10**9 + start * 10**8,
            end_time_unix_nano=1_800_000_000 * 10**9 + end * 10**8,
        )
        for key, value in facts.items():
            kind = "string_value" if isinstance(value, str) else "int_value"
            span.attributes.add(key=f"gen_ai.{key}", value={kind: value})


def bodies(traces, per_request, as_json):
    for first in range(0, traces, per_request):
        request = ExportTraceServiceRequest()
        spans = request.resource_spans.add().scope_spans.add().spans
        for number in range(first, min(first + per_request, traces)):
            add_trace(spans, number)
        yield (
            gzip.compress(json.dumps(MessageToDict(request)).encode())
            if as_json
            else request.SerializeToString()
        )


def measure(traces, per_request, as_json):
    """Seconds of the server's CPU for each trace, and its resident bytes at the end."""
    headers = {"content-type": "application/x-protobuf"}
    if as_json:
        headers = {"content-type": "application/json", "content-encoding": "gzip"}
    requests = list(bodies(traces, per_request, as_json))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.py").write_text(SUITE)
        command = [sys.executable, "-m", "evalnest", "serve", "suite.py", "--out", "live", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
            try:
                url, server = child.stdout.readline().split()[-1], psutil.Process(child.pid)
                for thread in server.threads():
                    os.sched_setaffinity(thread.id, {max(os.sched_getaffinity(0))})
                with httpx.Client(trust_env=False, timeout=60) as client:
                    client.get(url.replace("traces", "status"))
                    began = sum(server.cpu_times()[:2])
                    for body in requests:
                        while (reply := client.post(url, content=body, headers=headers)).status_code == 429:
                            time.sleep(1)
                        reply.raise_for_status()
                while (summary := JournalReader(Path(folder, "live")).summary()).sources[
                    "local"
                ].scored < traces:
                    time.sleep(0.5)
                assert summary.size == traces
                return (sum(server.cpu_times()[:2]) - began) / traces, server.memory_info().rss
            finally:
                child.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--traces", type=int, default=10_000)
    traces, rates = parser.parse_args().traces, []
    header("Requests", "CPU a trace", "Traces a second", "Resident")
    for name, count, per_request, as_json in (
        ("Protobuf, 500 spans each", traces, 100, False),
        ("Gzipped JSON, 500 spans each", traces, 100, True),
        ("Protobuf, one trace each", traces // 5, 1, False),
    ):
        seconds, resident = measure(count, per_request, as_json)
        rates.append(1 / seconds)
        row(name, duration(seconds), f"{rates[-1]:,.0f}", f"{resident / 1e6:.0f} MB")
    return rates[0] < GOAL


if __name__ == "__main__":
    sys.exit(main())
