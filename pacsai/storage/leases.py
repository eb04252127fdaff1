"""Taking deliveries from the outbox so that no two senders have the same one, and recording the outcomes.

Nothing here is fsynced. What a power cut undoes is sent again, with the same bytes and UIDs.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, select, update

from pacsai.storage.base import now
from pacsai.storage.database import Database
from pacsai.storage.outbox import DestinationState, record_contact
from pacsai.storage.schema import Delivery, DeliveryState, Image, Result

#: How long a killed sender's deliveries wait. A live one renews its leases three times as often.
LEASE = timedelta(seconds=6)

Claim = Row[*tuple[Any, ...]]

# Statements are built once: building costs more than running them.
_DUE = (
    select(
        *(Delivery.id, Delivery.image_id, Delivery.kind, Delivery.message, Delivery.created_at),
        *(Delivery.attempts, Delivery.commitment_requests, Image.folder, Result.file),
        *(Result.sop_class_uid, Result.sop_instance_uid, Result.transfer_syntax_uid),
    )
    .join(Image, Image.id == Delivery.image_id)
    .outerjoin(Result, Result.id == Delivery.result_id)
    .where(
        Delivery.state == bindparam("state"),
        Delivery.destination == bindparam("name"),
        Delivery.due_at <= bindparam("now"),
        ~exists().where(DestinationState.name == bindparam("name"), DestinationState.paused),
    )
    .order_by(Delivery.priority, Delivery.id)
    .limit(bindparam("limit"))
    .with_for_update(of=Delivery, skip_locked=True)
)
_CHANGE = update(Delivery).where(Delivery.id.in_(bindparam("ids", expanding=True)))
_CHANGE_HELD = _CHANGE.where(Delivery.holder == bindparam("held_by"))
_COUNT_SENT = _CHANGE.values(attempts=Delivery.attempts + 1)


@dataclass(frozen=True)
class Setback:
    claim: Claim
    error: str
    #: Until the next try. None when there is to be none.
    wait: timedelta | None


def due(connection: Connection, state: DeliveryState, destination: str, limit: int) -> Sequence[Claim]:
    """The most urgent first, locked until the transaction ends. One whose lease ran out is due again."""
    return connection.execute(_DUE, {"state": state, "name": destination, "now": now(), "limit": limit}).all()


def change(connection: Connection, ids: Sequence[int], **values: Any) -> None:
    if ids:
        connection.execute(_CHANGE, {"ids": ids, **values})


class Lease:
    """The sole right to send some deliveries, for as long as it is renewed."""

    def __init__(self, db: Database, destination: str, limit: int) -> None:
        self._db = db
        self._destination = destination
        self._holder = secrets.token_hex(8)
        with db.write(durable=False) as session:
            self.claims = due(session.connection(), DeliveryState.PENDING, destination, limit)
            self._ids = [claim.id for claim in self.claims]
            self._ends = now() + LEASE
            change(session.connection(), self._ids, holder=self._holder, due_at=self._ends)

    @property
    def held(self) -> bool:
        return now() < self._ends

    def renew(self) -> None:
        with self._db.write(durable=False) as session:
            ends = now() + LEASE
            renewed = self._change_held(session.connection(), self._ids, due_at=ends)
        self._ends = ends if renewed == len(self._ids) else now()

    def settle(
        self, sent: Sequence[int], sent_state: DeliveryState, setbacks: Sequence[Setback], error: str | None
    ) -> None:
        """Ends the lease. What was neither sent nor set back was not tried, and is due at once."""
        with self._db.write(durable=False) as session:
            connection, moment = session.connection(), now()
            if sent:
                # True even if the lease was lost meanwhile, and it spares the new holder a second send.
                done = {"state": sent_state, "delivered_at": moment, "due_at": moment, "error": None}
                connection.execute(_COUNT_SENT, {"ids": sent, "holder": None, **done})
            for setback in setbacks:
                self._change_held(
                    connection,
                    [setback.claim.id],
                    holder=None,
                    state=DeliveryState.FAILED if setback.wait is None else DeliveryState.PENDING,
                    due_at=moment + (setback.wait or timedelta()),
                    attempts=setback.claim.attempts + 1,
                    error=setback.error,
                )
            if len(sent) + len(setbacks) < len(self._ids):
                self._change_held(connection, self._ids, holder=None, due_at=moment)
            if sent or setbacks or error:
                record_contact(session, self._destination, error)

    def _change_held(self, connection: Connection, ids: Sequence[int], **values: Any) -> int:
        return connection.execute(_CHANGE_HELD, {"ids": ids, "held_by": self._holder, **values}).rowcount
