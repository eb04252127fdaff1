"""One run of backfill: it resumes by itself, keeps the queue short, and goes on past a study that fails."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import sleep

from pydantic import ValidationError

from pacsai.config.destinations import Destination, DicomAddress, Protocol, route
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.intake import Intake
from pacsai.network.backfill.archive import Archive, Incomplete
from pacsai.network.backfill.dimse import GetArchive, MoveArchive
from pacsai.network.backfill.selection import chest_series
from pacsai.network.backfill.web import WebArchive
from pacsai.network.dimse import PeerError
from pacsai.storage import backfill
from pacsai.storage.store import Store

MAX_FAILURES_IN_A_ROW = 20
_QUEUE_CHECK_SECONDS = 1


@dataclass
class Tally:
    images: int = 0
    studies: int = 0
    without_chest: int = 0
    fetched_before: int = 0
    #: How many studies failed, for each reason.
    failures: Counter[str] = field(default_factory=Counter)


class Backfill:
    def __init__(self, settings: Settings, store: Store, source: str, move: bool = False) -> None:
        """`source` is a destination's name, AET@HOST:PORT or a DICOMweb URL."""
        self._settings, self._store = settings, store
        self.tally = Tally()
        peer = _peer(settings, source)
        self._address = peer.address
        self.archive: Archive
        if peer.protocol is Protocol.DICOM:
            caller = DicomAddress.parse(peer.address).ae_title
            if move:
                self.archive = MoveArchive(peer, settings.ae_title, store)
            else:
                self.archive = GetArchive(peer, settings.ae_title, Intake(store, settings))
        elif move:
            raise PacsaiError("--method move needs an AET@HOST:PORT source.")
        else:
            caller = source if source in settings.destinations else "backfill"
            self.archive = WebArchive(peer, caller, Intake(store, settings))
        self.destinations = [] if settings.shadow else list(route(_archives(settings), caller))

    def fetch(
        self, studies: Sequence[str], again: bool, max_queued: int, report: Callable[[int, str], object]
    ) -> None:
        """`report` is told how many studies are dealt with, and what is happening."""
        failures_in_a_row = 0
        for done, study in enumerate(studies):
            with self._store.db.read() as session:
                if not again and backfill.is_fetched(session, self._address, study):
                    self.tally.fetched_before += 1
                    continue
            while self._queued() >= max_queued:
                report(done, "Waiting for the node to catch up")
                sleep(_QUEUE_CHECK_SECONDS)
            report(done, "Fetching")
            try:
                self._fetch_study(study)
                failures_in_a_row = 0
            except Incomplete as failure:
                self.tally.failures[str(failure)] += 1
                failures_in_a_row += 1
                if failures_in_a_row == MAX_FAILURES_IN_A_ROW:
                    raise PeerError(f"Stopped after {failures_in_a_row} failures in a row.") from None
        report(len(studies), "Done")

    def _fetch_study(self, study: str) -> None:
        wanted = chest_series(self.archive, study, self._settings.rules)
        if not wanted:
            self.tally.without_chest += 1
            return
        for series in wanted:
            self.tally.images += self.archive.fetch(study, series)
        # If a power cut undoes this, the study comes again and the intake knows it for a duplicate.
        with self._store.db.write(durable=False) as session:
            backfill.mark_fetched(session, self._address, study)
        self.tally.studies += 1

    def _queued(self) -> int:
        with self._store.db.read() as session:
            return backfill.queued(session)


def _archives(settings: Settings) -> dict[str, Destination]:
    return {name: each for name, each in settings.destinations.items() if each.carries_objects}


def _peer(settings: Settings, source: str) -> Destination:
    usable = _archives(settings)
    if source in usable:
        return usable[source]
    try:
        return Destination(address=source, protocol=Protocol.DICOMWEB if "://" in source else Protocol.DICOM)
    except ValidationError:
        raise PacsaiError(
            "The source must be AET@HOST:PORT, a DICOMweb URL without credentials, or the name of a "
            f"dicom or dicomweb destination (configured: {', '.join(usable) or 'none'})."
        ) from None
