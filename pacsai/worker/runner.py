"""The job function. The embedded worker and Celery differ only in what wakes it."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy.exc import OperationalError, SQLAlchemyError

from pacsai import pipeline
from pacsai.config.destinations import MESSAGE
from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError, Unreadable
from pacsai.inference.analyser import Analyser
from pacsai.pipeline import Outcome, Request
from pacsai.storage import bundles, jobs
from pacsai.storage.base import now
from pacsai.storage.schema import Image
from pacsai.storage.store import Store
from pacsai.worker import saving
from pacsai.worker.chore import describe
from pacsai.worker.models import Models
from pacsai.worker.supervisor import Report

log = logging.getLogger(__name__)

GPU_BATCH = 16
#: An image that takes the supervisor down too, or the whole machine, leaves no crash on record.
MOST_ATTEMPTS = 20


class Runner:
    def __init__(
        self, settings: Settings, store: Store, name: str, report: Report, tell: Callable[[Report], None]
    ) -> None:
        #: Set by a signal handler.
        self.stopping = False
        self._settings = settings
        self._store = store
        self._name = name
        self._report = report
        self._tell = tell
        self._models = Models(store, settings.worker, on_loading=lambda: self._say(loading=True))
        self._in_doubt = False

    @property
    def ready(self) -> bool:
        return self._models.active is not None

    def drain(self) -> None:
        """Works until the queue is empty, and through any outage of the database."""
        while not self.stopping:
            try:
                if not self._work():
                    return
            except OperationalError as error:
                if not self._in_doubt:
                    log.warning("Waiting for the database: %s", describe(error))
                self._in_doubt = True
                time.sleep(1)
            finally:
                self._say(busy=False)

    def prepare(self) -> None:
        """Loads whichever bundles the database names."""
        with self._store.db.read() as session:
            roles = bundles.roles(session)
        if not self._models.match(roles):
            self._models.follow(roles)
            active = self._models.active
            self._say(
                loading=False,
                problem=self._models.problem,
                device=active and active.device,
                bundle=active and active.bundle.identity.digest,
            )

    def _say(self, **changes: Any) -> None:
        self._report = replace(self._report, **changes)
        self._tell(self._report)

    def _work(self) -> bool:
        if self._in_doubt:
            # A claim may have been committed although we never heard so.
            jobs.release(self._store, self._name)
            self._in_doubt = False
        with self._store.db.write(durable=False) as session:
            current, analyser = self._models.match(bundles.roles(session)), self._models.active
            images = jobs.claim(session, self._name, self._batch(analyser)) if current and analyser else []
        if not current:
            self.prepare()
            return True
        if not (analyser and images):
            return False
        self._say(busy=True)
        outcomes = self._analyse(images, analyser)
        saved = [(image, o) for image, o in zip(images, outcomes, strict=True) if self._save(image, o)]
        self._say(finished=self._report.finished + len(saved), progress_at=now())
        self._add_extras(saved)
        return True

    def _batch(self, analyser: Analyser) -> int:
        return self._settings.worker.batch or (GPU_BATCH if analyser.device == "cuda" else 1)

    def _analyse(self, images: Sequence[Image], analyser: Analyser) -> list[Outcome]:
        requests = [Request(self._store.spool.source(image.folder), _kinds(image)) for image in images]
        tries, first = self._settings.worker.tries, images[0]
        if first.crashes < tries and first.attempts <= MOST_ATTEMPTS + tries:
            return pipeline.analyse(requests, analyser, self._settings.rules)
        log.error("Image %d is quarantined", first.id)
        refusal = Unreadable("quarantined", "The image could not be processed, after several tries.")
        if first.crashes > tries or first.attempts > MOST_ATTEMPTS + 2 * tries:
            # Even its header is too much for us, so the PACS cannot be told.
            nothing = dict.fromkeys(("header", "reading", "picture", "mirrored"))
            return [
                Outcome(refusal.status, refusal.code, str(refusal), False, results=(), seconds={}, **nothing)
            ]
        return [pipeline.refuse(requests[0], refusal, analyser.bundle.identity, self._settings.rules)]

    def _save(self, image: Image, outcome: Outcome) -> bool:
        """Waits out a full disk or a lost database, since the networks need not run again."""
        if outcome.code == pipeline.INTERNAL_ERROR and image.crashes + 1 < self._settings.worker.tries:
            jobs.try_again(self._store, image)
            return False
        failures = 0
        while True:
            try:
                if failures:
                    saving.remove_leftovers(self._store, image)
                saved = saving.save(self._store, image, outcome)
                if not saved or image.attempts > 1:
                    saving.remove_leftovers(self._store, image)
                log.info(
                    "Image %d: %s", image.id, outcome.code or outcome.status if saved else "no longer ours"
                )
                return saved
            except (OSError, OperationalError) as error:
                if not failures:
                    log.warning("Cannot save image %d yet: %s", image.id, describe(error))
                failures += 1
                self._say()
                if self.stopping:
                    return False
                time.sleep(1)

    def _add_extras(self, saved: Sequence[tuple[Image, Outcome]]) -> None:
        """Previews and shadow scores come after the commit, so that delivery never waits for them."""
        shadow = self._models.shadow
        for image, outcome in saved:
            try:
                saving.save_previews(self._store, image, outcome)
                if shadow and outcome.picture is not None:
                    (verdict,) = shadow.read_batch([outcome.picture], [outcome.mirrored])
                    saving.save_shadow(self._store, image, shadow.bundle.identity.digest, verdict)
                self._store.spool.uncache_source(image.folder)
            except (OSError, SQLAlchemyError, PacsaiError) as error:
                log.warning("Image %d lacks its preview or shadow score: %s", image.id, describe(error))


def _kinds(image: Image) -> set[ResultKind]:
    """The default four are always made: the dashboard and DICOMweb offer them."""
    wanted = {ResultKind(kind) for kinds in image.route.values() for kind in kinds if kind != MESSAGE}
    return wanted | DEFAULT_KINDS
