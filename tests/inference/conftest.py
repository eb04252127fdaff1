import pytest

from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.radiograph import read_picture
from tests.images import SAMPLES


@pytest.fixture(scope="package")
def analyser():
    return Analyser(Bundle.open(), "cpu")


@pytest.fixture(scope="package")
def picture():
    return read_picture(SAMPLES / "RG1_UNCR.dcm")


@pytest.fixture(scope="package")
def plain(analyser, picture):
    return analyser.read(picture)
