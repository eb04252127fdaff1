import pytest

from pacsai.config.settings import Settings
from pacsai.dashboard.app import create_app
from pacsai.intake import Intake
from pacsai.network.dicomweb.blueprint import Dicomweb
from pacsai.storage.users import Role
from tests.dashboard.visitors import add_user, visitor
from tests.peers import Receiver


@pytest.fixture(scope="module")
def pacs():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def settings(tmp_path, pacs):
    return Settings(data_dir=tmp_path / "data", http_port=0, destinations={"pacs": {"address": pacs.address}})


@pytest.fixture
def app(settings, store):
    intake = Intake(store, settings)
    dicomweb = Dicomweb(settings, store, intake)
    yield create_app(settings, store, intake, dicomweb=dicomweb.blueprint)
    dicomweb.close()


@pytest.fixture
def admin(app, store):
    add_user(store, "ada")
    return visitor(app, "ada")


@pytest.fixture
def reader(app, store):
    add_user(store, "ray", Role.READER)
    return visitor(app, "ray")
