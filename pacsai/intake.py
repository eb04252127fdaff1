"""The one way in, for C-STORE, STOW-RS, uploads and backfill. A receipt means that the image is safe."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.orm import Session

from pacsai.config.destinations import MESSAGE, route
from pacsai.config.rules import MAX_OBJECT_BYTES, MIB
from pacsai.config.settings import Settings
from pacsai.errors import NotForUs, PacsaiError, Refusal, Unreadable
from pacsai.radiograph.eligibility import check_header
from pacsai.radiograph.header import Header, read_header
from pacsai.radiograph.values import integer
from pacsai.storage import tallies
from pacsai.storage.base import now
from pacsai.storage.bells import Topic
from pacsai.storage.database import cause
from pacsai.storage.fingerprint import fingerprint
from pacsai.storage.schema import Image, Priority, State, Via
from pacsai.storage.spool import private
from pacsai.storage.store import Store

log = logging.getLogger(__name__)

#: PostgreSQL cannot index text of any length. DICOM allows less than this in every field that we keep.
LONGEST_TEXT = 256


class OutOfResources(PacsaiError):
    """The disk is full or the database is away. The sender should try again later."""


@dataclass(frozen=True)
class Origin:
    via: Via
    #: A calling AE title, a token's name or a user's name.
    caller: str
    priority: Priority = Priority.LIVE


@dataclass(frozen=True)
class Receipt:
    image_id: int
    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    study_instance_uid: str
    #: The same content was already here, and is not analysed again.
    duplicate: bool


@contextmanager
def _resources() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("Refused an image: %s", error.strerror)
        raise OutOfResources(f"The image cannot be stored: {error.strerror}.") from None
    except SQLAlchemyError as error:
        log.warning("Refused an image: %s", cause(error) if isinstance(error, DBAPIError) else type(error))
        raise OutOfResources("The image cannot be stored: the database is not available.") from None


class Incoming:
    """A file on its way in."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.file = open(path, "xb", opener=private)  # noqa: SIM115

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.size += len(data)
        if self.size > MAX_OBJECT_BYTES:
            raise Unreadable("too_large", f"The object is larger than {MAX_OBJECT_BYTES // MIB} MiB.")
        with _resources():
            self.file.write(data)

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
        self.path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()


class Intake:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    def begin(self) -> Incoming:
        with _resources():
            self._store.spool.require_room()
            return Incoming(self._store.spool.incoming / secrets.token_hex(16))

    def accept_stream(self, stream: IO[bytes], origin: Origin) -> Receipt:
        with self.begin() as incoming:
            shutil.copyfileobj(stream, incoming, MIB)
            return self.admit(incoming, origin)

    def admit(self, incoming: Incoming, origin: Origin) -> Receipt:
        """Returns once the file and its job would survive a power cut."""
        with incoming, _resources():
            incoming.file.close()
            header = read_header(incoming.path)
            values = _describe(header, origin) | self._decide(header, origin)
            values |= {"size": incoming.size, "fingerprint": fingerprint(incoming.path, header)}
            with self._store.spool.admit(incoming.path) as folder:
                image = self._record(values | {"folder": folder})
                duplicate = image.folder != folder
                if duplicate:
                    self._store.spool.remove(folder)
        if image.state is State.QUEUED:
            self._store.bells.ring(Topic.JOBS)
        log.debug("Image %d %s", image.id, "came again" if duplicate else "received")
        return Receipt(
            image.id,
            header.sop_class_uid,
            header.sop_instance_uid,
            header.series_uid,
            header.study_uid,
            duplicate,
        )

    def _decide(self, header: Header, origin: Origin) -> dict[str, Any]:
        """The rest of a routed study is skipped here, so that a CT series never stands in the queue."""
        values: dict[str, Any] = {"state": State.QUEUED, "priority": origin.priority, "route": {}}
        if not self._settings.shadow and origin.via is not Via.UPLOAD:
            wanted = route(self._settings.destinations, origin.caller)
            # A past study must not move on today's worklist.
            past = origin.via is Via.BACKFILL
            values["route"] = {
                name: kinds for name, kinds in wanted.items() if not (past and MESSAGE in kinds)
            }
        try:
            check_header(header, self._settings.rules)
        except NotForUs as refusal:
            values |= {"state": State.SKIPPED, "reason_code": refusal.code, "reason": refusal.message}
            values |= {"finished_at": now()}
        except Refusal:
            pass  # A worker refuses it again, and tells the PACS.
        return values

    def _record(self, values: dict[str, Any]) -> Image:
        while True:
            try:
                with self._store.db.write() as session:
                    return _add_unless_known(session, values)
            except IntegrityError as error:
                # Unless another listener committed the same image a moment ago.
                if "fingerprint" not in cause(error):
                    raise


def _add_unless_known(session: Session, values: dict[str, Any]) -> Image:
    """Each destination gets one set of results for the same content, however often it is sent."""
    twins = session.scalars(
        select(Image).where(Image.fingerprint == values["fingerprint"]).order_by(Image.copy)
    ).all()
    owed = {name: kinds for name, kinds in values["route"].items() if not any(name in t.route for t in twins)}
    for twin in twins:
        if twin.state is State.QUEUED:
            twin.priority = min(twin.priority, values["priority"])
    if twins and (not owed or values["state"] is State.SKIPPED):
        return twins[-1]
    image = Image(**values | {"route": owed, "copy": twins[-1].copy + 1 if twins else 0})
    session.add(image)
    if image.state is State.SKIPPED:
        tallies.count_outcome(session.connection(), image.state, 0)
    return image


def _describe(header: Header, origin: Origin) -> dict[str, Any]:
    machine = header.station or f"{header.manufacturer} {header.model}".strip()
    sender = "upload" if origin.via is Via.UPLOAD else origin.caller
    texts = {
        "sop_class_uid": header.sop_class_uid,
        "sop_instance_uid": header.sop_instance_uid,
        "series_instance_uid": header.series_uid,
        "study_instance_uid": header.study_uid,
        "transfer_syntax_uid": header.transfer_syntax,
        "modality": header.modality,
        "series_description": header.series_description,
        "view": header.view,
        "patient_id": header.patient_id,
        "issuer": header.issuer_of_patient_id,
        "patient_name": header.patient_name,
        "name_key": header.patient_name.replace("^", " ").casefold().strip(),
        "birth_date": header.birth_date,
        "sex": header.sex,
        "accession": header.accession,
        "study_id": header.study_id,
        "study_date": header.study_date,
        "study_time": header.study_time,
        "study_description": header.study_description,
        "referring_physician": header.referring_physician,
        "caller": origin.caller.replace("\0", ""),
        "device": " · ".join(filter(None, (sender.replace("\0", ""), machine))),
    }
    numbers = {
        "series_number": integer(header.dataset, "SeriesNumber") or None,
        "instance_number": integer(header.dataset, "InstanceNumber") or None,
        "rows": header.rows or None,
        "columns": header.columns or None,
    }
    return {name: str(text)[:LONGEST_TEXT] for name, text in texts.items()} | {
        "via": origin.via,
        **{name: value if abs(value or 0) < 2**31 else None for name, value in numbers.items()},
    }
