"""The state of the node, for the overview, the health check and the metrics."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select

from pacsai.config.settings import Settings
from pacsai.storage import outbox
from pacsai.storage.base import now
from pacsai.storage.schema import UNFINISHED, Image, InstalledBundle, Worker
from pacsai.storage.store import Store

OK = "ok"
#: Images that have waited this long, while none was finished, mean that the workers are stuck or gone.
STALLED_AFTER = timedelta(minutes=3)


@dataclass(frozen=True)
class Snapshot:
    queue_depth: int
    oldest_queued: datetime | None
    workers: Sequence[Worker]
    destinations: list[outbox.DestinationStatus]
    #: The active and the shadow bundle.
    bundles: Sequence[InstalledBundle]
    disk_size: int
    disk_free: int
    #: `OK`, or what is wrong, by name. A destination that is down is no fault of this node.
    checks: dict[str, str]

    @property
    def problems(self) -> list[str]:
        return [verdict for verdict in self.checks.values() if verdict != OK]


def seconds_since(moment: datetime | None) -> float:
    return (now() - moment).total_seconds() if moment else 0


def take_snapshot(settings: Settings, store: Store, parts: Mapping[str, bool]) -> Snapshot:
    with store.db.read() as session:
        waiting = select(func.count(), func.min(Image.queued_at)).where(Image.state.in_(UNFINISHED))
        depth, oldest = session.execute(waiting).one()
        workers = session.scalars(select(Worker).order_by(Worker.name)).all()
        destinations = outbox.statuses(session, settings.destinations)
        bundles = session.scalars(select(InstalledBundle).where(InstalledBundle.role.is_not(None))).all()
    moments = [oldest, *(worker.progress_at for worker in workers)]
    stalled = oldest and max(filter(None, moments)) < now() - STALLED_AFTER
    checks = {
        "database": OK,
        "disk": OK if store.spool.has_room() else "The disk is too full to take new images.",
        "progress": "Images are waiting, and no worker is finishing any." if stalled else OK,
        **{name: OK if alive else f"The node's {name} thread has stopped." for name, alive in parts.items()},
    }
    disk = shutil.disk_usage(store.spool.root)
    return Snapshot(depth, oldest, workers, destinations, bundles, disk.used + disk.free, disk.free, checks)
