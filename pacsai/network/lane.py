"""One connection to one destination, and the thread that keeps it supplied from the outbox."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydicom.uid import generate_uid
from sqlalchemy.exc import SQLAlchemyError

from pacsai.errors import PacsaiError
from pacsai.network.senders.base import Deferred, Refused, Sender, StoredObject, Unreachable
from pacsai.network.senders.dicom import DicomSender, NoCommitment
from pacsai.network.senders.message import Message
from pacsai.storage import commitments
from pacsai.storage.leases import Claim, Lease, Setback
from pacsai.storage.schema import DeliveryState, Image
from pacsai.storage.store import Store

log = logging.getLogger(__name__)

#: Outcomes are recorded after each batch. A PACS knows a repeated object by its UID, but a RIS may not know
#: a repeated message, so each of those is recorded at once.
OBJECTS_PER_BATCH = 4
#: New results ring a bell. This finds retries that have come due, and leases that have run out.
LOOK_AGAIN_SECONDS = 2.0
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0
LONGEST_DEFERRAL_SECONDS = 300
DATABASE_RETRY_SECONDS = 1


def deferral(attempts: int) -> timedelta:
    """Nothing at first, since the usual cause is a kept connection that the peer had dropped."""
    return timedelta(seconds=min(2 ** min(attempts, 16) - 1, LONGEST_DEFERRAL_SECONDS))


def pause_after(outage_seconds: float) -> float:
    """Noticing that a destination is back adds at most a tenth to its outage."""
    return min(max(outage_seconds / 10, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)


class Lane(threading.Thread):
    def __init__(self, name: str, sender: Sender[Any], store: Store, stopping: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self.bell = threading.Event()
        #: What it is sending, for the courier to renew.
        self.lease: Lease | None = None
        self._sender = sender
        self._destination = sender.destination
        self._store = store
        self._stopping = stopping
        # Several connections share one image's results between them.
        share = max(1, OBJECTS_PER_BATCH // self._destination.connections)
        self._batch = share if self._destination.carries_objects else 1
        self._last_used = 0.0
        self._outage: tuple[float, str] | None = None

    def run(self) -> None:
        if not self._destination.commitment:
            self._persist(lambda: commitments.waive(self._store.db, self.name))
        database_down = False
        while not self._stopping.is_set():
            try:
                self._turn()
                database_down = False
            except Unreachable as error:
                self._sit_out(str(error))
            except SQLAlchemyError:
                if not database_down:
                    log.warning("Delivery to %s waits for the database", self.name)
                database_down = True
                self._stopping.wait(DATABASE_RETRY_SECONDS)
            except Exception:
                log.exception("Delivery to %s met a fault of our own", self.name)
                self._sit_out("Internal error")
        self._sender.close()

    def _turn(self) -> None:
        self.bell.clear()
        wait = self._deliver()
        if self._destination.commitment and self._request_commitment():
            wait = 0
        if time.monotonic() - self._last_used >= self._destination.idle_seconds:
            self._sender.close()
        if not self._stopping.is_set():
            self.bell.wait(wait)

    def _sit_out(self, reason: str) -> None:
        since, earlier_reason = self._outage or (time.monotonic(), None)
        if reason != earlier_reason:
            log.warning("Results for %s are kept until they can be sent. %s", self.name, reason)
        self._outage = since, reason
        self._sender.close()
        self._stopping.wait(pause_after(time.monotonic() - since))

    def _note_contact(self) -> None:
        if self._outage:
            log.info("%s can be reached again", self.name)
        self._outage, self._last_used = None, time.monotonic()

    def _deliver(self) -> float:
        """Sends one batch, and returns how long to wait before the next unless the bell rings."""
        lease = Lease(self._store.db, self.name, self._batch)
        if not lease.claims:
            return min(LOOK_AGAIN_SECONDS, self._destination.idle_seconds)
        sent: list[int] = []
        setbacks: list[Setback] = []
        error = None
        self.lease = lease
        try:
            for claim in lease.claims:
                if self._stopping.is_set() or not lease.held:
                    break
                if setback := self._try(claim):
                    setbacks.append(setback)
                else:
                    sent.append(claim.id)
            if not sent:
                error = next((setback.error for setback in setbacks if setback.wait is not None), None)
        except Unreachable as fault:
            error = str(fault)
            raise
        finally:
            state = DeliveryState.COMMITTING if self._destination.commitment else DeliveryState.DELIVERED
            self._persist(lambda: lease.settle(sent, state, setbacks, error))
            self.lease = None
        self._note_contact()
        return SHORTEST_PAUSE_SECONDS if error else 0

    def _try(self, claim: Claim) -> Setback | None:
        wait: timedelta | None = deferral(claim.attempts)
        try:
            self._sender.send(self._object(claim) if claim.file else self._message(claim))
            return None
        except Unreachable, SQLAlchemyError:
            raise
        except Deferred as error:
            reason = str(error)
        except Refused as error:
            reason, wait = str(error), None
        except PacsaiError as error:  # Such as a certificate file that has gone.
            raise Unreachable(str(error)) from None
        except FileNotFoundError:
            reason, wait = "The result's file is missing. Re-analyse the image.", None
        except Exception as error:
            log.exception("Could not send delivery %d", claim.id)
            self._sender.close()
            reason = f"Internal error ({type(error).__name__})"
        outcome = "failed" if wait is None else "will be tried again"
        log.warning("Image %d: %s for %s %s. %s", claim.image_id, claim.kind, self.name, outcome, reason)
        return Setback(claim, reason, wait)

    def _object(self, claim: Claim) -> StoredObject:
        path = self._store.spool.file(claim.folder, claim.file)
        return StoredObject(path, claim.sop_class_uid, claim.sop_instance_uid, claim.transfer_syntax_uid)

    def _message(self, claim: Claim) -> Message:
        with self._store.db.read() as session:
            return Message.of(session.get_one(Image, claim.image_id), claim.created_at, **claim.message)

    def _request_commitment(self) -> bool:
        assert isinstance(self._sender, DicomSender)
        transaction_uid = generate_uid(prefix=None)
        claims = commitments.begin(self._store.db, self.name, transaction_uid)
        if not claims:
            return False
        try:
            self._sender.request_commitment(transaction_uid, list(map(self._object, claims)))
        except NoCommitment:
            log.warning("%s does not offer storage commitment, so its results count as delivered", self.name)
            commitments.waive(self._store.db, self.name)
        except Deferred as error:
            log.warning("%s will be asked again for storage commitment. %s", self.name, error)
        except Unreachable:
            commitments.withdraw(self._store.db, transaction_uid)
            raise
        self._note_contact()
        return True

    def _persist(self, write: Callable[[], None]) -> None:
        """Waits for the database to come back. Giving up would mean sending again what was already taken."""
        while True:
            try:
                return write()
            except SQLAlchemyError:
                if self._stopping.wait(DATABASE_RETRY_SECONDS):
                    return None
