import pytest
from typer.testing import CliRunner

from pacsai.cli import app
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.intake import Intake
from pacsai.storage.store import Store
from pacsai.storage.tables import metadata
from tests.storage.helpers import claim, finish, routed_intake, rows, send


def pacsai(*arguments, settings, input=None):
    where = [
        "--data-dir",
        settings.data_dir,
        *(["--database", settings.database] if settings.database else []),
    ]
    return CliRunner().invoke(app, [*map(str, [*arguments, *where])], input=input, catch_exceptions=False)


def contents(store):
    with store.db.read() as session:
        tables = [table for table in metadata.sorted_tables if table.name not in ("facts", "audit")]
        found = {table.name: sorted(session.execute(table.select()).all()) for table in tables}
    files = (store.spool.root / "images").glob("*/*/*")
    return found, {path.relative_to(store.data_dir): path.read_bytes() for path in files}


@pytest.mark.parametrize("restore_to_postgresql", [False, True])
def test_a_running_node_is_backed_up_and_restored_to_either_database(
    any_store, any_settings, postgres, tmp_path, restore_to_postgresql
):
    intake = routed_intake(any_store, any_settings)
    send(intake), send(intake)
    finish(any_store, claim(any_store)[0])
    assert "2 image(s)" in pacsai("backup", tmp_path / "backup", settings=any_settings).output
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "backup").rglob("*"))

    new = Settings(
        data_dir=tmp_path / "new", database=postgres.new_database() if restore_to_postgresql else None
    )
    pacsai("restore", tmp_path / "backup", settings=new)
    with Store.open(new) as restored:
        assert contents(restored) == contents(any_store)
        assert finish(restored, claim(restored)[0])
        assert send(Intake(restored, new)).image_id == 3


def test_backup_and_restore_overwrite_nothing(store, settings, intake, tmp_path):
    send(intake)
    pacsai("backup", tmp_path / "backup", settings=settings)
    for arguments, message in [
        (["backup", tmp_path / "backup"], "new or empty"),
        (["backup", settings.data_dir / "inside"], "outside the data directory"),
        (["restore", tmp_path / "backup"], "in use"),
        (["restore", tmp_path], "not a complete backup"),
    ]:
        with pytest.raises(PacsaiError, match=message):
            pacsai(*arguments, settings=settings)
    with pytest.raises(PacsaiError, match="holds no node's data"):
        pacsai("backup", tmp_path / "other", settings=Settings(data_dir=tmp_path / "mistyped"))


def test_erase_asks_first_and_never_guesses_between_issuers(store, settings, intake):
    for issuer in ("NORTH", "SOUTH"):
        send(intake, PatientID="123", IssuerOfPatientID=issuer)
    with pytest.raises(PacsaiError, match="--issuer"):
        pacsai("erase", "123", "--yes", settings=settings)
    assert pacsai("erase", "123", "--issuer", "NORTH", settings=settings, input="n\n").exit_code == 1
    assert len(rows(store)) == 2
    assert pacsai("erase", "123", "--issuer", "NORTH", settings=settings, input="y\n").exit_code == 0
    assert [image.issuer for image in rows(store)] == ["SOUTH"]
