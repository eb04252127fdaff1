"""Deliveries that wait for storage commitment. Until it comes, retention keeps their files."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import select, update

from pacsai.storage.base import now
from pacsai.storage.database import Database
from pacsai.storage.leases import Claim, change, due
from pacsai.storage.schema import Delivery, DeliveryState, Result

#: How long each request in turn waits for its report. An archive may write to tape before it answers.
PATIENCE = [timedelta(minutes=minutes) for minutes in (1, 5, 30, 240, 1440)]
#: Before sending again an object that the archive says it does not have.
RESEND_AFTER = timedelta(seconds=10)
OBJECTS_PER_REQUEST = 100

NO_REPORT = (
    "No storage commitment came. The destination must know our AE title and port, and be an allowed caller."
)


def begin(db: Database, destination: str, transaction_uid: str) -> Sequence[Claim]:
    """What to ask about now. It is recorded first, because the report can overtake the request's answer."""
    with db.write(durable=False) as session:
        connection = session.connection()
        claims = due(connection, DeliveryState.COMMITTING, destination, OBJECTS_PER_REQUEST)
        for asked in {claim.commitment_requests for claim in claims}:
            ids = [claim.id for claim in claims if claim.commitment_requests == asked]
            if asked < len(PATIENCE):
                again = {"commitment_requests": asked + 1, "due_at": now() + PATIENCE[asked]}
                change(
                    connection,
                    ids,
                    transaction_uid=transaction_uid,
                    error=NO_REPORT if asked else None,
                    **again,
                )
            else:
                change(connection, ids, state=DeliveryState.FAILED, error=NO_REPORT)
    return [claim for claim in claims if claim.commitment_requests < len(PATIENCE)]


def withdraw(db: Database, transaction_uid: str) -> None:
    """The request never reached the archive, so it does not count."""
    with db.write(durable=False) as session:
        session.connection().execute(
            update(Delivery)
            .where(Delivery.state == DeliveryState.COMMITTING, Delivery.transaction_uid == transaction_uid)
            .values(commitment_requests=Delivery.commitment_requests - 1, due_at=now())
        )


def waive(db: Database, destination: str) -> None:
    """No commitment will come, so having been sent must do."""
    with db.write(durable=False) as session:
        session.connection().execute(
            update(Delivery)
            .where(Delivery.state == DeliveryState.COMMITTING, Delivery.destination == destination)
            .values(state=DeliveryState.DELIVERED, error=None)
        )


def report(db: Database, transaction_uid: str, committed: Collection[str], failed: Mapping[str, int]) -> None:
    """Takes an archive's report, by SOP Instance UID. Only the archive knows the transaction's random UID."""
    with db.write() as session:
        asked = session.execute(
            select(Delivery, Result.sop_instance_uid)
            .join(Result, Result.id == Delivery.result_id)
            .where(Delivery.state == DeliveryState.COMMITTING, Delivery.transaction_uid == transaction_uid)
            .with_for_update(of=Delivery)
        )
        for delivery, uid in asked:
            if uid in failed:
                exhausted = delivery.commitment_requests >= len(PATIENCE)
                delivery.state = DeliveryState.FAILED if exhausted else DeliveryState.PENDING
                delivery.due_at = now() + RESEND_AFTER * delivery.commitment_requests**2
                delivery.error = f"Storage commitment failed with reason {failed[uid]:04X}"
            elif uid in committed:
                delivery.state, delivery.committed_at, delivery.error = DeliveryState.DELIVERED, now(), None
