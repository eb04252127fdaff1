"""A host's workers, and the wait for the signal or the fault that ends them."""

import signal
from queue import SimpleQueue

from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.storage.store import Store
from pacsai.worker.supervisor import Supervisor


class Shutdown:
    def __init__(self) -> None:
        # Unlike an Event, this queue may be used from a signal handler.
        self._reasons: SimpleQueue[PacsaiError | None] = SimpleQueue()

    def on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.request())

    def request(self, fault: PacsaiError | None = None) -> None:
        self._reasons.put(fault)

    def wait(self) -> None:
        if fault := self._reasons.get():
            raise fault


class Workers:
    def __init__(self, settings: Settings, store: Store, shutdown: Shutdown) -> None:
        count = settings.worker.processes
        self._supervisors = [Supervisor(settings, store, shutdown.request) for _ in range(count)]

    def start(self) -> None:
        for supervisor in self._supervisors:
            supervisor.start()

    def stop(self) -> None:
        for supervisor in self._supervisors:
            supervisor.drain()
        for supervisor in self._supervisors:
            supervisor.stop()

    @property
    def alive(self) -> bool:
        return all(supervisor.alive for supervisor in self._supervisors)
