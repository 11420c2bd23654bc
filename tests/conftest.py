import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from livetaps.server import Server
from livetaps_client import Client

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_data_folder(tmp_path_factory):
    """No test may touch the state of a real service."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@contextmanager
def running(bind="tcp://127.0.0.1:*", **options):
    server = Server(bind, **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()


@pytest.fixture
def server():
    with running() as server:
        yield server


@pytest.fixture
def endpoint(server):
    return server.endpoint


@pytest.fixture
def client(endpoint):
    with Client(endpoint) as client:
        yield client


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(params=["in-process", "service"])
def route(request):
    return ["--to", request.getfixturevalue("endpoint")] if request.param == "service" else []


@pytest.fixture(scope="session")
def recordings():
    """Public recordings whose licences keep them out of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not here")
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The recordings are long, and most need kernels of their own."""
    for item in items:
        if "recordings" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
