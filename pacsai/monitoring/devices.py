"""Drift, for each device that sends to this node."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf
from typing import Any

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from pacsai.monitoring.drift import WINDOW, Drift, Sample, assess
from pacsai.storage import devices
from pacsai.storage.base import now
from pacsai.storage.database import Database
from pacsai.storage.schema import UNFINISHED, BundleRole, Image, InstalledBundle

#: A device that has been silent for this long is no longer watched.
RETIRED_AFTER = timedelta(days=30)


@dataclass(frozen=True)
class DeviceDrift:
    name: str
    last_seen: datetime
    drift: Drift


def survey(session: Session) -> list[DeviceDrift]:
    """Those with an alert come first. Another bundle scores differently, so its promotion starts afresh."""
    active = session.scalar(select(InstalledBundle).where(InstalledBundle.role == BundleRole.ACTIVE))
    if active is None:
        return []
    promoted_after = devices.last_id_before(session, active.promoted_at or active.installed_at)
    starts = devices.baseline_starts(session)
    found = []
    for name in devices.names(session):
        after_id = max(promoted_after, starts.get(name, 0))
        latest = devices.images(session, name, 0, WINDOW, latest=True)
        last_seen = latest and session.scalar(select(Image.received_at).where(Image.id == latest[0].id))
        if not last_seen or last_seen < now() - RETIRED_AFTER:
            continue
        first = devices.images(session, name, after_id, WINDOW, latest=False)
        baseline = None
        if len(first) == WINDOW:
            baseline, after_id = _samples(first, active.digest), first[-1].id
        recent = _samples([image for image in latest if image.id > after_id], active.digest)
        found.append(DeviceDrift(name, last_seen, assess(baseline, recent)))
    return sorted(found, key=lambda device: not device.drift.alerts)


def _samples(images: Sequence[Row[*tuple[Any, ...]]], digest: str) -> list[Sample]:
    return [
        Sample(probability, call, novelty)
        for _, state, bundle, probability, call, novelty in images
        if state not in UNFINISHED and bundle in (digest, None)
    ]


class DriftWatch:
    """Keeps the latest survey for a while, since the overview and Prometheus ask every few seconds."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._latest: tuple[float, list[DeviceDrift]] = (-inf, [])

    def devices(self, max_age_seconds: float = 30) -> list[DeviceDrift]:
        made_at, found = self._latest
        if time.monotonic() - made_at >= max_age_seconds:
            with self._db.read() as session:
                found = survey(session)
            self._latest = (time.monotonic(), found)
        return found
