"""A scripted model on 127.0.0.1, in a process of its own, so that its CPU time is nobody's."""

import json
import multiprocessing
from contextlib import contextmanager

from contenders import CRITERIA
from evalnest import ToolCall
from evalnest.testing import Completion, Delay, LoopbackServer


@contextmanager
def server_process(configure, *arguments):
    """Yields the base URL of a `LoopbackServer` that `configure(server, *arguments)` has scripted."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(theirs, configure, arguments), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        process.join()


def approving_judge(server, delay):
    """Gives top marks after `delay` seconds, in the form that the asking library expects."""

    def verdict(request):
        if request.criteria:
            return None
        combined = all(rubric in request.prompt for rubric in CRITERIA.values())
        reply = {"reason": "Scripted.", "pass": True, "score": 1}
        if combined:
            reply = {name: {"reason": "Scripted.", "met": True} for name in CRITERIA}
        if "tools" in request.json:  # pydantic-evals
            return Completion(calls=[ToolCall("final_result", reply)])
        if "GRADE" in request.prompt:  # Inspect
            return "Scripted. GRADE: C"
        return json.dumps(reply if combined else {"reason": "Scripted.", "score": 10})  # DeepEval

    server.script(lambda request: Delay(delay, verdict(request)))


def _serve(pipe, configure, arguments):
    with LoopbackServer(record=False) as server:
        configure(server, *arguments)
        pipe.send(server.url)
        pipe.recv()
