"""What `serve` does so that no job is stranded and no disk fills."""

import logging
import socket
import time
from datetime import datetime, timedelta

import psutil
from sqlalchemy import delete, select

from pacsai.config.retention import RetentionSettings
from pacsai.storage import jobs, retention
from pacsai.storage.base import now
from pacsai.storage.schema import Image, State, Worker
from pacsai.storage.store import Store
from pacsai.worker.chore import Chore

log = logging.getLogger(__name__)

#: A silent worker stays on the dashboard this long.
REMEMBERED = timedelta(minutes=10)
ROUND_SECONDS = 30


class Sweeper(Chore):
    """Takes jobs back from workers whose heartbeat has stopped.

    It times the silence on its own clock, so hosts need not agree on the time.
    """

    def __init__(self, store: Store, lease_seconds: float) -> None:
        super().__init__("sweeper", lease_seconds / 4)
        self._store = store
        self._lease_seconds = lease_seconds
        self._heard: dict[str, tuple[datetime | None, float]] = {}
        self._first = True

    def step(self) -> None:
        with self._store.db.read() as session:
            beats = dict(session.execute(select(Worker.name, Worker.seen_at)).all())
            holders = set(session.scalars(select(Image.worker).where(Image.state == State.RUNNING)))
        heard = {}
        for name in filter(None, holders | beats.keys()):
            beat, since = self._heard.get(name, (None, time.monotonic()))
            heard[name] = (beats.get(name), since if beat == beats.get(name) else time.monotonic())
            silence = time.monotonic() - heard[name][1]
            # After a restart, our own last worker need not be waited for.
            dead = self._first and _died_here(name)
            if name in holders and (dead or silence > self._lease_seconds):
                log.warning(
                    "Took back %d job(s) from silent worker %s", jobs.release(self._store, name), name
                )
            if dead or (name in beats and silence > self._lease_seconds and beats[name] < now() - REMEMBERED):
                with self._store.db.write() as session:
                    session.execute(delete(Worker).where(Worker.name == name))
        self._heard, self._first = heard, False

    def failed(self) -> None:
        # While the database was away, no one could be heard.
        self._heard = {}


def _died_here(worker: str) -> bool:
    host, _, pid = worker.rpartition("-")[0].rpartition(":")
    return host == socket.gethostname() and not psutil.pid_exists(int(pid))


class Housekeeper(Chore):
    def __init__(self, store: Store, policy: RetentionSettings) -> None:
        super().__init__("housekeeper", 2)
        self._store = store
        self._policy = policy
        self._next_round = 0.0

    def step(self) -> None:
        """Looks at the disk often, since a burst can fill it between two rounds."""
        if time.monotonic() < self._next_round and retention.shortfall(self._store, self._policy) <= 0:
            return
        self._next_round = time.monotonic() + ROUND_SECONDS
        retention.sweep(self._store)
        if purged := retention.apply(self._store, self._policy, self._stopping.is_set):
            log.info("Retention removed the files of %d image(s)", purged)
