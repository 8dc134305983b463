"""The FastAPI example under `uvicorn --workers 2`, while its workers are killed."""

import os
import queue
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import httpx

from evalnest import load_report, verify
from evalnest.journal import JournalReader


def test_killed_workers_leave_every_stored_item_scored_and_the_loss_on_record(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"-m uvicorn examples.fastapi_service:app --workers 2 --fd {listener.fileno()}"
        # uvicorn waits out the health check of a worker that is killed during it, which can happen twice.
        server = subprocess.Popen(
            [sys.executable, *command.split(), "--no-access-log", "--timeout-worker-healthcheck", "15"],
            cwd=Path(__file__).parents[2],
            env=environment | {"JOURNAL": str(tmp_path)},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
    workers, ready, done = [], queue.Queue(), threading.Event()

    def watch():
        for line in server.stderr:
            workers.extend(map(int, re.findall(r"Started server process \[(\d+)\]", line)))
            if "startup complete" in line:
                ready.put(line)

    def chat():
        with httpx.Client(headers={"Connection": "close"}, trust_env=False) as client:
            while not done.is_set():
                with suppress(httpx.TransportError):
                    client.post(url, json={"message": "Where is order 1042?"})

    threading.Thread(target=watch, daemon=True).start()
    try:
        ready.get(timeout=90), ready.get(timeout=90)
        threading.Thread(target=chat, daemon=True).start()
        for victim in workers[:2]:
            done.wait(0.3)
            os.kill(victim, signal.SIGKILL)
            ready.get(timeout=90)
    finally:
        done.set()
        server.terminate()
        server.wait(60)

    report = load_report(tmp_path, lazy=True)
    assert {(each.scored, each.pending) for each in report.sources.values()} == {(len(report.items), 0)}
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        (outcomes,) = db.execute("SELECT count(*) FROM records WHERE kind = 'outcome'").fetchone()
    assert outcomes == 2 * len(report.items) > 0
    assert (len(JournalReader(tmp_path).losses()), report.verdict) == (2, "inconclusive")
    assert verify(tmp_path) and len(list(tmp_path.glob("*.lock"))) == 0
