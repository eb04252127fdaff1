"""Backfill by C-FIND with C-GET or C-MOVE, in the Study Root model."""

from collections.abc import Iterable

from pydicom import Dataset
from pynetdicom import build_context, build_role
from pynetdicom.association import Association
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as Find
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as Get
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelMove as Move
from pynetdicom.status import STATUS_PENDING, code_to_category

from pacsai.config.destinations import Destination, DicomAddress
from pacsai.intake import Intake, Origin
from pacsai.network.arrival import Answer, Arrival
from pacsai.network.backfill.archive import SERIES_KEYS, STUDY_KEYS, Archive, Incomplete, Record, check_stored
from pacsai.network.dimse import Entity, PeerError
from pacsai.network.receiving import Receiver
from pacsai.radiograph.syntaxes import IMAGE_CLASSES, TRANSFER_SYNTAXES
from pacsai.radiograph.values import text
from pacsai.storage import backfill
from pacsai.storage.schema import Priority, Via
from pacsai.storage.store import Store

#: An old study may have to come from slow storage before the archive answers at all.
LEAST_TIMEOUT_SECONDS = 300

_UNKNOWN_MOVE_DESTINATION = 0xA801


class _DimseArchive(Archive):
    def __init__(self, source: Destination, our_title: str) -> None:
        self._address = DicomAddress.parse(source.address)
        self._tls = source.tls
        self._entity = Entity(our_title, source.timeout_seconds)
        self._entity.dimse_timeout = max(source.timeout_seconds, LEAST_TIMEOUT_SECONDS)
        self._association: Association | None = None

    def find_studies(self, keyword: str, value: str, at_most: int | None = None) -> list[Record]:
        return self._find(_identifier("STUDY", STUDY_KEYS, **{keyword: value}), STUDY_KEYS, at_most)

    def find_series(self, study_uid: str) -> list[Record]:
        return self._find(_identifier("SERIES", SERIES_KEYS, StudyInstanceUID=study_uid), SERIES_KEYS)

    def close(self) -> None:
        # Not a release, which would wait for a retrieval that Ctrl-C has interrupted.
        if self._association and self._association.is_established:
            if self._association._reactor_checkpoint.is_set():
                self._association.release()
            else:
                self._association.abort()

    def _connect(self) -> Association:
        raise NotImplementedError

    def _open(self, model: str, alternative: str, storage: Iterable[str] = ()) -> Association:
        # A context for each syntax lets the archive send an image as it holds it.
        contexts = [build_context(each, syntax) for each in storage for syntax in TRANSFER_SYNTAXES]
        association = self._entity.connect(
            self._address.host,
            self._address.port,
            self._address.ae_title,
            [build_context(each, list(TRANSFER_SYNTAXES[:2])) for each in (Find, model)] + contexts,
            self._tls,
            ext_neg=[build_role(each, scp_role=True) for each in storage],
        )
        if not {Find, model} <= {context.abstract_syntax for context in association.accepted_contexts}:
            association.release()
            raise PeerError(
                f"The archive does not offer C-FIND with this method. Try --method {alternative}."
            )
        return association

    @property
    def _connected(self) -> Association:
        if not (self._association and self._association.is_established):
            self._association = self._connect()
        return self._association

    def _find(self, identifier: Dataset, keys: Iterable[str], at_most: int | None = None) -> list[Record]:
        association, final = self._connected, Dataset()
        records: list[Record] = []
        for final, match in association.send_c_find(identifier, Find):  # noqa: B007
            if match is not None and len(records) != at_most:
                records.append({key: text(match, key) for key in keys})
                if len(records) == at_most and association.is_established:
                    association.send_c_cancel(1, query_model=Find)
        if "Status" not in final:
            raise Incomplete(
                f"The archive broke off a C-FIND. Does it allow {self._entity.ae_title} to query?"
            )
        if final.Status and len(records) != at_most:
            raise Incomplete(f"The archive answered a C-FIND with status {final.Status:04X}.")
        return records


class GetArchive(_DimseArchive):
    """Images come back on our own association, so the archive need not be able to reach us."""

    def __init__(self, source: Destination, our_title: str, intake: Intake) -> None:
        super().__init__(source, our_title)
        self._intake = intake
        self._origin = Origin(Via.BACKFILL, self._address.ae_title, Priority.BACKFILL)
        self._answers: list[Answer] = []

    def _connect(self) -> Association:
        association = self._open(Get, "move", IMAGE_CLASSES)
        Receiver(association, lambda _: Arrival(self._intake, self._origin), self._answers.append)
        return association

    def fetch(self, study_uid: str, series_uid: str) -> int:
        self._answers.clear()
        identifier = _identifier("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        final = _final(self._connected.send_c_get(identifier, Get))
        check_stored(self._answers)
        _check_complete(final, len(self._answers))
        return len(self._answers)


class MoveArchive(_DimseArchive):
    """Images go to the running node's listener, which knows them by their Move Originator."""

    def __init__(self, source: Destination, our_title: str, store: Store) -> None:
        super().__init__(source, our_title)
        self._store = store

    def _connect(self) -> Association:
        return self._open(Move, "get")

    def fetch(self, study_uid: str, series_uid: str) -> int:
        title = self._entity.ae_title
        identifier = _identifier("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        before = self._held(series_uid)
        final = _final(self._connected.send_c_move(identifier, title, Move))
        after = self._held(series_uid)
        if final.get("Status") == _UNKNOWN_MOVE_DESTINATION:
            raise PeerError(f"The archive has no address for {title}. Add it there, or use --method get.")
        if any(via is Via.DIMSE for image, via in after.items() if image not in before):
            raise PeerError(
                "The archive does not name the Move Originator, so its images pass for live ones. "
                "Use --method get."
            )
        if not after:
            raise Incomplete(
                f"Nothing arrived. Is `pacsai serve` running on this database, where the archive has {title}?"
            )
        _check_complete(final, len(after))
        return int(final.get("NumberOfCompletedSuboperations") or len(after))

    def _held(self, series_uid: str) -> dict[int, Via]:
        with self._store.db.read() as session:
            return backfill.images_of_series(session, series_uid)


def _identifier(level: str, returned: Iterable[str] = (), **matched: str) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(value.isascii() for value in matched.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in (dict.fromkeys(returned, "") | matched).items():
        setattr(identifier, keyword, value)
    return identifier


def _final(responses: Iterable[tuple[Dataset, Dataset | None]]) -> Dataset:
    finals = [each for each, _ in responses if code_to_category(each.get("Status", 0)) != STATUS_PENDING]
    return finals[-1]


def _check_complete(final: Dataset, arrived: int) -> None:
    if "Status" not in final:
        raise Incomplete("The archive broke off a retrieval, or did not answer in time.")
    if final.Status or final.get("NumberOfFailedSuboperations") or not arrived:
        raise Incomplete(f"The archive did not send a whole series (status {final.Status:04X}).")
