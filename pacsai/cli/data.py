"""`pacsai backup`, `restore` and `erase`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm, echo

from pacsai.cli.options import Config, DatabaseUrl, DataDir
from pacsai.errors import PacsaiError

if TYPE_CHECKING:
    from pacsai.storage.store import Store


def backup(
    directory: Annotated[Path, Argument(help="A new or empty directory.")],
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Copy the database, images, results and bundles. The node may keep running."""
    from pacsai.storage import audit
    from pacsai.storage.backup import back_up

    with _open(config, data_dir, database, existing=True) as store:
        count = back_up(store, directory)
        with store.db.write() as session:
            audit.record(session, audit.COMMAND_LINE, "made a backup", detail=f"{count} image(s)")
    echo(f"Backed up {count} image(s) to {directory}")


def restore(
    directory: Annotated[Path, Argument(help="What `pacsai backup` wrote.")],
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Fill a new data directory and database from a backup."""
    from pacsai.storage import audit, backup

    with _open(config, data_dir, database, existing=False) as store:
        count = backup.restore(directory, store)
        with store.db.write() as session:
            audit.record(session, audit.COMMAND_LINE, "restored a backup", detail=f"{count} image(s)")
    echo(f"Restored {count} image(s) to {store.data_dir}")


def erase(
    patient_id: Annotated[str, Argument(help="The Patient ID, exactly.")],
    issuer: Annotated[str | None, Option(help="Only this Issuer of Patient ID.")] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Remove one patient's images, results and records from the node, delivered or not."""
    from sqlalchemy import func, select

    from pacsai.storage import audit, retention
    from pacsai.storage.schema import Image

    with _open(config, data_dir, database, existing=True) as store:
        with store.db.read() as session:
            counts = select(Image.issuer, func.count()).where(*retention.patients_images(patient_id, issuer))
            found = dict(session.execute(counts.group_by(Image.issuer)).all())
        if not found:
            raise PacsaiError("no image has that patient id")
        if len(found) > 1:
            raise PacsaiError(f"{len(found)} issuers use that id. Choose with --issuer: {sorted(found)}")
        if not yes:
            confirm(f"Erase {sum(found.values())} image(s) for good?", abort=True)
        count = retention.erase_patient(store, patient_id, *found)
        with store.db.write() as session:
            audit.record(session, audit.COMMAND_LINE, "erased a patient", detail=f"{count} image(s)")
    echo(f"Erased {count} image(s). Copies in the PACS and in backups remain.")


def _open(config: Path | None, data_dir: Path | None, database: str | None, existing: bool) -> Store:
    from pacsai.config.settings import load_settings
    from pacsai.storage.spool import exists
    from pacsai.storage.store import Store

    settings = load_settings(config, data_dir=data_dir, database=database)
    if existing and not exists(settings.data_dir / "spool"):
        raise PacsaiError(f"{settings.data_dir} holds no node's data. Give --data-dir or --config.")
    return Store.open(settings)
