"""`pacsai serve`, assembled. This process reads headers, and never decodes pixels or runs a network."""

from contextlib import ExitStack
from typing import Protocol, Self

from pacsai.config.settings import Settings
from pacsai.dashboard.app import create_app
from pacsai.dashboard.server import HttpServer
from pacsai.intake import Intake
from pacsai.network.delivery import Courier
from pacsai.network.dicomweb.blueprint import Dicomweb
from pacsai.network.listener import Listener
from pacsai.storage import bundles
from pacsai.storage.store import Store
from pacsai.storage.users import first_invitation, invitation_link
from pacsai.worker.fleet import Shutdown, Workers
from pacsai.worker.sweeper import Housekeeper, Sweeper


class Service(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    @property
    def alive(self) -> bool: ...


class Node:
    """Runs for the length of a `with` block. `shutdown.wait()` raises a fault that should end it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.shutdown = Shutdown()
        self._services: dict[str, Service] = {}

    def __enter__(self) -> Self:
        settings = self.settings
        with ExitStack() as self._running:
            self.store = store = self._running.enter_context(Store.open(settings))
            self.intake = Intake(store, settings)
            bundles.adopt(store, settings.bundle)
            # They stop in reverse: the doors close, the job in hand is finished, and then delivery ends.
            courier = self._start("delivery", Courier(settings, store))
            if settings.broker:
                from pacsai.worker.broker import Dispatcher

                self._start("dispatcher", Dispatcher(settings, store))
            else:
                self._start("worker", Workers(settings, store, self.shutdown))
            self._start("sweeper", Sweeper(store, settings.worker.lease_seconds))
            self._start("housekeeper", Housekeeper(store, settings.retention))
            listener = Listener(settings, self.intake, on_commitment_report=courier.on_commitment_report)
            self.port = self._start("listener", listener).port
            dicomweb = Dicomweb(settings, store, self.intake)
            self._running.callback(dicomweb.close)
            app = create_app(settings, store, self.intake, self.parts, dicomweb.blueprint)
            self.url = self._start("http", HttpServer(app, settings)).url
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def parts(self) -> dict[str, bool]:
        return {name: service.alive for name, service in list(self._services.items())}

    def invitation(self) -> str | None:
        """A one-time link that creates the first administrator, for as long as there is none."""
        token = first_invitation(self.store.db)
        return invitation_link(self.url, token) if token else None

    def _start[S: Service](self, name: str, service: S) -> S:
        service.start()
        self._running.callback(service.stop)
        self._services[name] = service
        return service
