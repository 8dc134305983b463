"""Imports every public name, and prints what that did besides loading modules. Then the same for a run."""

import asyncio
import gc
import importlib.machinery
import json
import logging
import os
import signal
import sys
import threading
import warnings

MODULE_FILES = (*importlib.machinery.all_suffixes(), ".pyi")
OUTWARD = ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.", "os.mkdir", "sqlite3.")
io = []


def audit(event, arguments):
    if event.startswith(OUTWARD) or (event == "open" and not str(arguments[0]).endswith(MODULE_FILES)):
        io.append(f"{event} {arguments[0]}")


def state():
    ours = [logging.getLogger(name) for name in ("", "evalnest", "evalnest.kernel")]
    return {
        "threads": threading.enumerate(),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": [(each.level, list(each.handlers)) for each in ours],
        "loop": (asyncio.get_event_loop_policy(), asyncio.run, asyncio.BaseEventLoop.run_until_complete),
        "hooks": (sys.excepthook, threading.excepthook, sys.gettrace(), warnings.showwarning),
        "tuning": (gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval()),
        "environment": dict(os.environ),
        "telemetry": [name for name in sys.modules if name.startswith("opentelemetry")],
    }


def changed(before):
    return [name for name, now in state().items() if now != before[name]]


before = state()
sys.addaudithook(audit)

import evalnest  # noqa: E402

# trio asks ldconfig where pthread is when it is first imported. That is not ours, and writes nothing.
ours = len(io)
import trio  # noqa: E402, F401

del io[ours:]
from evalnest.providers import OpenAIJudge  # noqa: E402, F401

for name in evalnest.__all__:
    getattr(evalnest, name)
found = {"io": list(io), "changed by import": changed(before)}


async def run():
    hosted = state()  # asyncio has a signal handler of its own
    async with evalnest.open_service([evalnest.metrics.non_empty()]) as service:
        await service.submit(evalnest.Item(response="Hi")).result()
        return [name for name in changed(hosted) if name != "threads"]


print(json.dumps(found | {"changed by a run": asyncio.run(run())}))
