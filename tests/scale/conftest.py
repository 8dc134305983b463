import socket
import time

import dask
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

PRELOADED = ["distributed", "evalnest.providers.dask.shards", "evalnest.providers.judges.connection"]
SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",  # so that a killed worker is soon back
    "distributed.deploy.lost-worker-timeout": "1h",  # or the cluster may retire a worker as it restarts
}


@pytest.fixture(scope="session")
def _client():
    with dask.config.set(SETTINGS):
        get_mp_context().set_forkserver_preload(PRELOADED)
    with (
        dask.config.set(SETTINGS),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(_client):
    """A real scheduler with two worker processes, which are replaced when they die."""
    _client.wait_for_workers(2, timeout=60)
    return _client


@pytest.fixture
def address(client):
    return client.scheduler.address


@pytest.fixture
def dead_address(monkeypatch):
    """A port of our own on which nobody listens."""
    monkeypatch.setattr("evalnest.providers.dask.link.CONNECT_TIMEOUT", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def gone():
    import psutil

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return is_gone
