"""Empties the outbox. Each destination has its own threads, so that none waits for another."""

import logging
import threading
import time
from contextlib import suppress

from pynetdicom.events import Event
from sqlalchemy.exc import SQLAlchemyError

from pacsai.config.settings import Settings
from pacsai.network.lane import Lane
from pacsai.network.senders import sender_for
from pacsai.network.senders.dicom import DicomSender
from pacsai.network.tls import client_context
from pacsai.storage import commitments, leases, outbox
from pacsai.storage.bells import Topic
from pacsai.storage.store import Store

log = logging.getLogger(__name__)

#: For an object in transit when we are told to stop. If it takes longer, it is sent again at the next start.
DRAIN_SECONDS = 5


class Courier:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._stopping = threading.Event()
        self._lanes: list[Lane] = []
        self._renewer = threading.Thread(target=self._renew_leases, name="leases", daemon=True)

    def start(self) -> None:
        if self._settings.shadow:
            log.warning("Shadow mode: images are analysed, and nothing is sent")
        else:
            self._open_lanes()
        self._store.bells.on(Topic.DELIVERIES, self._wake)
        for thread in (*self._lanes, self._renewer):
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wake()
        deadline = time.monotonic() + DRAIN_SECONDS
        for thread in (*self._lanes, self._renewer):
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in (*self._lanes, self._renewer))

    def on_commitment_report(self, event: Event) -> tuple[int, None]:
        """Handles N-EVENT-REPORT, on whichever host and association it arrives."""
        report = event.event_information
        committed = {item.ReferencedSOPInstanceUID for item in report.get("ReferencedSOPSequence", ())}
        failed = {
            item.ReferencedSOPInstanceUID: int(item.get("FailureReason") or 0x0110)
            for item in report.get("FailedSOPSequence", ())
        }
        commitments.report(self._store.db, str(report.TransactionUID), committed, failed)
        return 0x0000, None

    def _open_lanes(self) -> None:
        for name, destination in self._settings.destinations.items():
            if destination.tls:
                client_context(destination.tls)  # A bad file should stop the start, not the first delivery.
            for _ in range(destination.connections):
                sender = sender_for(destination, self._settings.ae_title)
                if isinstance(sender, DicomSender):
                    sender.on_commitment_report = self.on_commitment_report
                self._lanes.append(Lane(name, sender, self._store, self._stopping))
        with self._store.db.read() as session:
            for status in outbox.statuses(session, self._settings.destinations):
                if not status.configured:
                    log.warning("Results are waiting for %s, which is no longer in the settings", status.name)

    def _wake(self) -> None:
        for lane in self._lanes:
            lane.bell.set()

    def _renew_leases(self) -> None:
        while not self._stopping.wait(leases.LEASE.total_seconds() / 3):
            for lease in filter(None, [lane.lease for lane in self._lanes]):
                # Unrenewed, it runs out, and its lane stops sending.
                with suppress(SQLAlchemyError):
                    lease.renew()
