"""Keeps one worker process alive, within its time and memory, and answers for it to the database.

The supervisor decodes nothing, so whatever an image does to the worker, it can still put the job back.
"""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil
from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError

from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.storage import jobs
from pacsai.storage.base import now
from pacsai.storage.database import insert
from pacsai.storage.schema import Worker
from pacsai.storage.store import Store
from pacsai.worker.chore import Chore

log = logging.getLogger(__name__)

#: Loading networks on to a GPU can take minutes, and is no image's fault.
LOADING_SECONDS = 600
LONGEST_RESTART_DELAY = 10


@dataclass(frozen=True)
class Report:
    """What a worker process says of itself. Any report counts as progress."""

    loading: bool = True
    busy: bool = False
    device: str | None = None
    bundle: str | None = None
    problem: str | None = None
    finished: int = 0
    progress_at: datetime | None = None


class Heartbeat(Chore):
    def __init__(self, store: Store, name: str, seconds: float) -> None:
        super().__init__("heartbeat", seconds)
        self._store = store
        self._name = name
        self.report = Report()

    def step(self) -> None:
        values = asdict(self.report) | {"seen_at": now()}
        del values["loading"], values["busy"]
        with self._store.db.write(durable=False) as session:
            statement = insert(session, Worker).values(name=self._name, **values)
            session.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))

    def stop(self) -> None:
        super().stop()
        with suppress(SQLAlchemyError), self._store.db.write() as session:
            session.execute(delete(Worker).where(Worker.name == self._name))


class Supervisor:
    """`on_fatal` hears of a fault that no restart would mend, such as a missing GPU."""

    def __init__(self, settings: Settings, store: Store, on_fatal: Callable[[PacsaiError], None]) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}-{secrets.token_hex(3)}"
        self._settings = settings
        self._store = store
        self._on_fatal = on_fatal
        self._heartbeat = Heartbeat(store, self.name, settings.worker.lease_seconds / 4)
        self._stopping = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)

    def start(self) -> None:
        self._heartbeat.start()
        self._thread.start()

    def drain(self) -> None:
        """Asks the worker to finish the job in hand and take no other."""
        self._stopping.set()
        if self._process:
            self._process.terminate()

    def stop(self) -> None:
        self.drain()
        if self.alive:
            self._thread.join()
        self._heartbeat.stop()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        delay = 0.0
        while not self._stopping.wait(delay):
            fault = self._run_one()
            last = self._heartbeat.report
            if not self._stopping.is_set():
                log.warning("Replacing the worker process: %s", fault)
            self._heartbeat.report = replace(
                last, loading=True, busy=False, problem=fault if last.loading else None
            )
            self._release(crashed=last.busy)
            # Only a worker that cannot start is held back.
            delay = min(2 * delay + 0.1, LONGEST_RESTART_DELAY) if last.loading else 0

    def _run_one(self) -> str:
        ours, theirs = Pipe()
        # Its own process group, so that Ctrl-C reaches only us and the job in hand is finished.
        command = [sys.executable, "-P", "-m", "pacsai.worker.process", str(theirs.fileno())]
        with ours, theirs:
            try:
                self._process = process = subprocess.Popen(
                    command, pass_fds=[theirs.fileno()], process_group=0
                )
            except OSError as error:
                return f"it could not be started: {error.strerror}"
            theirs.close()
            try:
                ours.send((self._settings, self.name, self._heartbeat.report))
                return self._watch(ours, psutil.Process(process.pid))
            except EOFError, OSError, psutil.Error:
                process.kill()
                code = process.wait()
                return f"it died of {signal.Signals(-code).name}" if code < 0 else f"it exited with {code}"
            finally:
                process.kill()
                process.wait()

    def _watch(self, pipe: Connection, process: psutil.Process) -> str:
        """Returns why the process must go."""
        limits = self._settings.worker
        heard = time.monotonic()
        resting_bytes = 0
        while True:
            last = self._heartbeat.report
            if pipe.poll(0.1 if last.busy or last.loading else min(2, limits.timeout_seconds)):
                report, heard = pipe.recv(), time.monotonic()
                if isinstance(report, PacsaiError):
                    self._stopping.set()
                    self._on_fatal(report)
                    return str(report)
                self._heartbeat.report = report
                if last.loading and not report.loading:
                    resting_bytes = process.memory_info().rss
                if (last.bundle, last.problem) != (report.bundle, report.problem):
                    self._heartbeat.wake()
            elif self._stopping.is_set() and not last.busy:
                return "it was asked to stop"
            elif last.busy and process.memory_info().rss > resting_bytes + (limits.memory_mb << 20):
                return f"a job took more than {limits.memory_mb} MB"
            elif time.monotonic() - heard > (LOADING_SECONDS if last.loading else limits.timeout_seconds):
                if last.busy or last.loading or self._jobs_wait():
                    return f"it made no progress for {time.monotonic() - heard:.0f} s"
                heard = time.monotonic()

    def _jobs_wait(self) -> bool:
        with suppress(SQLAlchemyError), self._store.db.read() as session:
            return jobs.waiting(session, 1) > 0
        return False

    def _release(self, crashed: bool) -> None:
        while True:
            with suppress(SQLAlchemyError):
                jobs.release(self._store, self.name, crashed)
                return
            if self._stopping.wait(1):
                return
