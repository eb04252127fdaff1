import pytest

from tests.inbound.doors import Doors
from tests.peers import Orthanc

VIEWER = "https://viewer.example.org"


@pytest.fixture(scope="package")
def doors(tmp_path_factory):
    with Doors(tmp_path_factory.mktemp("doors"), dicomweb={"allowed_origins": [VIEWER]}) as doors:
        yield doors


@pytest.fixture(scope="package")
def web(doors):
    return doors.open_http()


@pytest.fixture(scope="package")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc
