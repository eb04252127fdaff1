import os

import pytest
from hypothesis import settings as hypothesis_settings

from pacsai.config.settings import Settings
from pacsai.storage.store import Store
from tests.peers import Postgres, certificates

# Tests run side by side, and torch's threads crawl when they must share their cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("PACSAI_")]:
    del os.environ[name]


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path / "data", port=0, http_port=0)


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def ours(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture(params=["sqlite", "postgresql"])
def any_settings(request, settings):
    if request.param == "sqlite":
        return settings
    return settings.model_copy(update={"database": request.getfixturevalue("postgres").new_database()})


@pytest.fixture
def any_store(any_settings):
    with Store.open(any_settings) as store:
        yield store


@pytest.fixture
def intake(store, settings):
    from pacsai.intake import Intake

    return Intake(store, settings)
