"""Running counts of outcomes and their latency, so that no chart or metric has to count images."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf

from sqlalchemy import BigInteger, Connection, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.storage.base import Base, now
from pacsai.storage.database import insert
from pacsai.storage.schema import State

#: Upper bounds in seconds. Stored rows refer to them by position.
BUCKETS = (0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30, 60, 300, 1800, 10800, inf)
ALL_TIME = 0


class Tally(Base):
    __tablename__ = "tallies"

    #: Hours since 1970, or `ALL_TIME`.
    hour: Mapped[int] = mapped_column(primary_key=True)
    outcome: Mapped[str] = mapped_column(primary_key=True)
    bucket: Mapped[int] = mapped_column(primary_key=True)
    images: Mapped[int] = mapped_column(BigInteger)
    seconds: Mapped[float]


@dataclass
class Period:
    """The latency is that of analysed images, from receipt to saved results."""

    start: datetime
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    def add(self, outcome: str, bucket: int, images: int, seconds: float) -> None:
        self.outcomes[outcome] += images
        if outcome == State.ANALYZED:
            self.latencies[bucket] += images
            self.seconds += seconds

    def latency(self, quantile: float) -> float | None:
        """Interpolated within a bucket, as Prometheus does."""
        rank = quantile * self.latencies.total()
        for bucket, images in sorted(self.latencies.items()):
            if rank <= images:
                low, high = BUCKETS[bucket - 1] if bucket else 0, BUCKETS[bucket]
                return low if high == inf else low + (high - low) * rank / images
            rank -= images
        return None


def _this_hour() -> int:
    return int(now().timestamp()) // 3600


def _period(hour: int) -> Period:
    return Period(datetime.fromtimestamp(hour * 3600, UTC))


def count_outcome(session: Session | Connection, outcome: str, seconds: float) -> None:
    """Call it last in the transaction: on PostgreSQL it locks rows that every worker wants."""
    row = {"outcome": str(outcome), "bucket": bisect_left(BUCKETS, seconds), "images": 1, "seconds": seconds}
    upsert = insert(session, Tally.__table__)
    upsert = upsert.on_conflict_do_update(
        index_elements=["hour", "outcome", "bucket"],
        set_={"images": Tally.images + 1, "seconds": Tally.seconds + upsert.excluded.seconds},
    )
    session.execute(upsert, [{"hour": hour, **row} for hour in (ALL_TIME, _this_hour())])


def _periods(session: Session, hours: range) -> tuple[Period, list[Period]]:
    whole, each = _period(hours.start), [_period(hour) for hour in hours]
    query = select(Tally.hour, Tally.outcome, Tally.bucket, Tally.images, Tally.seconds)
    for row in session.execute(query.where(Tally.hour.between(hours[0], hours[-1]))):
        for period in (whole, each[row.hour - hours.start]):
            period.add(row.outcome, row.bucket, row.images, row.seconds)
    return whole, each


def all_time(session: Session) -> Period:
    return _periods(session, range(ALL_TIME, ALL_TIME + 1))[0]


def last_day(session: Session) -> tuple[Period, list[Period]]:
    """The whole day, and each of its hours."""
    hour = _this_hour()
    return _periods(session, range(hour - 23, hour + 1))
