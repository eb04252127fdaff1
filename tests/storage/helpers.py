import io
import json
import secrets

from sqlalchemy import insert, select

from pacsai.config.destinations import Destination
from pacsai.inference.bundle import MANIFEST, Bundle
from pacsai.intake import Intake, Origin
from pacsai.storage import jobs
from pacsai.storage.schema import Image, Priority, Result, State, Via
from tests.images import chest, encode

DESTINATIONS = {"pacs": Destination(address="PACS@127.0.0.1:4242")}


def routed_intake(store, settings, destinations=DESTINATIONS, **changes):
    return Intake(store, settings.model_copy(update={"destinations": destinations, **changes}))


def send(intake, dataset=None, caller="MODALITY", via=Via.DIMSE, priority=Priority.LIVE, **attributes):
    dataset = dataset or chest(272, **attributes)
    return intake.accept_stream(io.BytesIO(encode(dataset)), Origin(via, caller, priority))


def rows(store, table=Image):
    with store.db.read() as session:
        return session.scalars(select(table).order_by(*table.__table__.primary_key)).all()


def add_rows(store, count, **values):
    """Jobs without files."""
    names = [secrets.token_hex(16) for _ in range(count)]
    with store.db.write() as session:
        session.execute(insert(Image), [{"folder": name, "fingerprint": name, **values} for name in names])


def claim(store, worker="worker", limit=1):
    with store.db.write() as session:
        return jobs.claim(session, worker, limit)


def finish(store, image, state=State.ANALYZED):
    """Finishes a claimed job with one small result."""
    name = f"{image.run}-{image.attempts}-report.dcm"
    if store.spool.folder(image.folder).exists():
        store.spool.save(image.folder, {name: b"report"})
    result = Result(image_id=image.id, run=image.run, kind="sr", file=name, size=6)
    with store.db.write() as session:
        return jobs.finish(session, image, {"state": state}, [result])


def spooled(store):
    """Every file of every image, and every partial file."""
    files = (path for path in store.spool.root.glob("*/**/*") if path.is_file())
    return sorted(path.name for path in files if path.name != "lock")


def other_bundle(directory, version):
    """The shipped networks under another version, and so another digest."""
    shipped = Bundle.open()
    directory.mkdir()
    for network in shipped.manifest.networks:
        (directory / network.file).symlink_to(shipped.directory / network.file)
    manifest = json.loads((shipped.directory / MANIFEST).read_text())
    (directory / MANIFEST).write_text(json.dumps(manifest | {"version": version}))
    return Bundle.open(directory)
