"""The networks in a worker's memory, kept in step with the database's choice of bundles."""

import logging
import time
from collections.abc import Callable, Mapping

from pacsai.config.worker import WorkerSettings
from pacsai.errors import BundleError
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.storage import bundles
from pacsai.storage.schema import BundleRole
from pacsai.storage.store import Store

log = logging.getLogger(__name__)

#: A bundle that would not load is tried again after this long, in case its files have been mended.
RETRY_SECONDS = 30


class Models:
    def __init__(self, store: Store, settings: WorkerSettings, on_loading: Callable[[], None]) -> None:
        self._store = store
        self._settings = settings
        self._on_loading = on_loading
        self._pinned = Bundle.open(settings.bundle) if settings.bundle else None
        self._roles: Mapping[BundleRole | None, str] | None = None
        self._retry_at = float("inf")
        self.active: Analyser | None = None
        self.shadow: Analyser | None = None
        #: Why there is no active analyser.
        self.problem: str | None = None

    def match(self, roles: Mapping[BundleRole | None, str]) -> bool:
        return roles == self._roles and time.monotonic() < self._retry_at

    def follow(self, roles: Mapping[BundleRole | None, str]) -> None:
        self._on_loading()
        loaded = {a.bundle.identity.digest: a for a in (self.active, self.shadow) if a}
        kept = {digest: analyser for digest, analyser in loaded.items() if digest in roles.values()}
        del loaded
        self.active = self.shadow = None
        self._roles, self._retry_at, problem = roles, float("inf"), None
        try:
            digest = roles.get(BundleRole.ACTIVE)
            if digest is None:
                raise BundleError("no bundle is active yet; `pacsai serve` installs one when it starts")
            if self._pinned and self._pinned.identity.digest != digest:
                own = self._pinned.identity
                described = f"{own.name} {own.version} ({own.digest[:12]})"
                raise BundleError(f"its bundle, {described}, is not the active one ({digest[:12]})")
            self.active = kept.get(digest) or self._load(digest, self._pinned)
            if digest := roles.get(BundleRole.SHADOW):
                self.shadow = kept.get(digest) or self._load(digest)
        except BundleError as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            if self.active:
                log.warning("The shadow bundle cannot be used: %s", error)
            elif (problem := str(error)) != self.problem:
                log.warning("This worker takes no job: %s", problem)
        self.problem = problem

    def _load(self, digest: str, bundle: Bundle | None = None) -> Analyser:
        bundle = bundle or Bundle.open(bundles.directory(self._store, digest))
        if bundle.identity.digest != digest:
            raise BundleError(f"{bundle.directory} has been changed since it was installed")
        analyser = Analyser(bundle, self._settings.device, self._settings.threads)
        log.info("Loaded %s %s on %s", bundle.identity.name, bundle.identity.version, analyser.device)
        return analyser
