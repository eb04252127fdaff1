import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from pacsai.storage import upgrade
from pacsai.storage.bells import Topic
from pacsai.storage.database import Database, StorageError, database_url
from pacsai.storage.store import Store
from pacsai.storage.tables import metadata
from tests.peers import free_port
from tests.storage.helpers import claim, finish, send


def test_the_migrations_build_the_schema_that_the_tables_declare(any_settings):
    any_settings.data_dir.mkdir()
    db = Database(database_url(any_settings.database, any_settings.data_dir))
    with db.write() as session:
        config = upgrade.alembic_config(session.connection())
        command.upgrade(config, "head")
        assert ScriptDirectory.from_config(config).get_current_head() == upgrade.REVISION
        assert compare_metadata(MigrationContext.configure(session.connection()), metadata) == []
    db.close()


def test_processes_may_start_together(any_settings):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store.open, [any_settings] * 4))
    assert len({store.spool.identity for store in stores}) == 1
    for store in stores:
        store.close()


def test_a_newer_database_is_refused(any_store, any_settings):
    with any_store.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match="schema 9999, from a newer pacsai"):
        Store.open(any_settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps({"format": 2}), "format 2, from a newer pacsai"), ("", "damaged"), ("[]", "damaged")],
)
def test_a_newer_or_damaged_spool_is_refused(store, settings, content, message):
    (store.spool.root / "format.json").write_text(content)
    with pytest.raises(StorageError, match=message):
        Store.open(settings)


def test_the_right_database_with_the_wrong_directory_is_refused(store, settings, tmp_path):
    wrong = settings.model_copy(update={"data_dir": tmp_path / "elsewhere", "database": str(store.db.url)})
    with pytest.raises(StorageError, match="same shared data directory"):
        Store.open(wrong)


@pytest.mark.parametrize("url", ["mysql://u:secret@h/d", "secret", "sqlite://", "postgres://u:secret@HOST/d"])
def test_an_unusable_database_is_named_without_its_password(settings, url):
    url = url.replace("HOST", f"127.0.0.1:{free_port()}")
    with pytest.raises(StorageError, match="database") as error:
        Store.open(settings.model_copy(update={"database": url}))
    assert "secret" not in str(error.value)


def test_a_file_in_place_of_the_directory_or_the_database_is_a_clear_error(settings):
    settings.data_dir.write_text("")
    with pytest.raises(StorageError, match="cannot use"):
        Store.open(settings)
    settings.data_dir.unlink()
    settings.data_dir.mkdir()
    (settings.data_dir / "pacsai.db").write_text("not a database" * 100)
    with pytest.raises(StorageError, match="not a database"):
        Store.open(settings)


def test_only_the_services_user_can_read_the_data_whatever_the_umask(settings, request):
    previous = os.umask(0)
    request.addfinalizer(lambda: os.umask(previous))
    store = request.getfixturevalue("store")
    store.bells.on(Topic.JOBS, lambda: None)
    send(request.getfixturevalue("intake"))
    (image,) = claim(store)
    finish(store, image)
    store.spool.replace(image.folder, "preview.jpg", b"picture")
    paths = [settings.data_dir, *settings.data_dir.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
