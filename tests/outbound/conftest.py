from contextlib import ExitStack

import pytest

from pacsai.network import lane
from pacsai.network.delivery import Courier
from tests.peers import HttpReceiver, Orthanc, Receiver


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr(lane, "LOOK_AGAIN_SECONDS", 0.05)
    monkeypatch.setattr(lane, "SHORTEST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(lane, "LONGEST_DEFERRAL_SECONDS", 0.1)


@pytest.fixture
def deliver(settings):
    """Starts a courier. Name this fixture last, so that it stops before its store and peers."""
    with ExitStack() as running:

        def start(store, shadow=False, **destinations):
            courier = Courier(
                settings.model_copy(update={"destinations": destinations, "shadow": shadow}), store
            )
            courier.start()
            running.callback(courier.stop)
            return courier

        yield start


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def web():
    with HttpReceiver() as web:
        yield web


@pytest.fixture(scope="package")
def _orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc


@pytest.fixture
def orthanc(_orthanc):
    _orthanc.clear()
    return _orthanc
