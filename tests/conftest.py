import gc
import os
import shutil
import signal
from asyncio.selector_events import _SelectorTransport
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a hosted service, whatever the developer's shell holds.
for name in [
    name
    for name in os.environ
    if name.startswith(("OPENAI_", "AZURE_", "FOUNDRY_", "OTEL_", "EVALNEST_JUDGE"))
]:
    del os.environ[name]
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

# A shell's background job ignores Ctrl-C, and so would the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


def finalize_as_closed(transport, finalize=_SelectorTransport.__del__):
    """Tests drop frameworks' clients unclosed, on the one loop that `evaluate_sync` keeps.

    asyncio's finalizer frees a socket's number but leaves the transport open. The client's own finalizer
    closes it later, which stops the loop from reading whichever socket has that number by then.
    """
    transport._closing, transport._conn_lost = True, 1
    finalize(transport)


_SelectorTransport.__del__ = finalize_as_closed


@pytest.fixture(scope="session")
def data():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data folder is absent")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """The whole suite runs on up to four cores. Chosen tests run in this process, which starts sooner."""
    if config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword:
        return 0
    return min(os.cpu_count() or 1, 4)


def pytest_collection_finish():
    """Scanning every imported framework for garbage would pause a test for longer than its timeouts."""
    gc.freeze()
