"""Background work that repeats."""

import logging
import threading

from sqlalchemy.exc import DBAPIError

from pacsai.storage.database import cause

log = logging.getLogger(__name__)


def describe(error: Exception) -> str:
    """Why storage failed, fit for a log."""
    if isinstance(error, DBAPIError):
        return cause(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__


class Chore:
    """Calls `step` on its own thread: at once, whenever woken, and at least every `seconds`."""

    def __init__(self, name: str, seconds: float) -> None:
        self._seconds = seconds
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def step(self) -> None:
        raise NotImplementedError

    def failed(self) -> None:
        """Called after a step has raised."""

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        if self.alive:
            self._thread.join()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        last_fault = None
        while not self._stopping.is_set():
            try:
                self.step()
                last_fault = None
            except Exception as error:
                # An outage is logged once, not at every try.
                if (fault := describe(error)) != last_fault:
                    expected = isinstance(error, DBAPIError | OSError)
                    log.warning("The %s will try again: %s", self._thread.name, fault, exc_info=not expected)
                last_fault = fault
                self.failed()
            self._woken.wait(self._seconds)
            self._woken.clear()
