import os

import pytest
from hypothesis import settings as hypothesis_settings

from pacsai.config.settings import Settings
from pacsai.storage.store import Store

pytest_plugins = []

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
