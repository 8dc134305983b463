"""The same work in each library, and the means to run it in that library's own environment.

A contender is a module whose docstring states its settings. Each of its works is a function that takes the
samples, prepares the library's own objects from them, and returns the function to time. That function
returns how many items passed. A judge's work also takes the number of calls to keep in flight.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.timing import Cost, timed_process

MODEL = "gpt-4o-mini"
RUBRIC = "The response addresses what the user asked."
CRITERIA = {
    "relevance": RUBRIC,
    "coherence": "The response is well ordered, and does not contradict itself.",
    "fluency": "The response is grammatical and reads naturally.",
}
CHECK_OPTIONS = ["-m", "contains:booked", "-m", "tool_called:book_flight", "-m", "tool_success"]
"""The three checks, on evalnest's command line."""

_HERE = Path(__file__).parent
_QUIET = {
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "ERROR_REPORTING": "0",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OTEL_SDK_DISABLED": "true",
}


def as_async(function):
    async def check(item):
        return function(item)

    check.__name__ = function.__name__
    return check


def combined_prompt(query, response):
    """For a custom metric that asks about every criterion in one request."""
    return f"Give each criterion a reason and a verdict, in JSON.\n{CRITERIA}\n{query}\n{response}"


def python_of(contender):
    """A peer's Python, which is installed from its lock file on first use. Others use the project's."""
    lock = _HERE / "locks" / f"{contender}.txt"
    if not lock.exists():
        return sys.executable
    venv = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evalnest-peers", contender)
    installed = venv / lock.name
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        print(f"installing {contender} in {venv}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "sync", "--compile-bytecode", "--python", venv, lock], check=True)
        installed.write_bytes(lock.read_bytes())
    return venv / "bin" / "python"


def run_python(contender, *arguments, url=None, exit_code=0):
    """The output and cost of a new process. It gets an empty home, and none of the caller's keys."""
    with tempfile.TemporaryDirectory() as home:
        environment = _QUIET | {"HOME": home, "TMPDIR": home, "PYTHONPATH": str(_HERE.parent)}
        if url is not None:
            environment |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
        command = [python_of(contender), *map(str, arguments)]
        return timed_process(command, exit_code=exit_code, env=environment, cwd=home)


def measure(contender, work, count, *, url=None, width=None):
    """The `Cost` of one work on `count` items, without imports and preparation."""
    arguments = [contender, work, count, *([width] if url else [])]
    output, _ = run_python(contender, "-m", "contenders", *arguments, url=url)
    return Cost(*json.loads(output.splitlines()[-1]))
