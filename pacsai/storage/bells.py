"""Wake-ups between threads, processes and hosts. One may be lost: the database is the truth."""

import errno
import logging
import os
import secrets
import select
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from pacsai.storage.database import Database

log = logging.getLogger(__name__)


class Topic(StrEnum):
    """One byte each, so that a write to a pipe is never split."""

    JOBS = "j"
    DELIVERIES = "d"


class Bells:
    def __init__(self) -> None:
        self._callbacks: dict[str, list[Callable[[], object]]] = defaultdict(list)
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed, self._close = os.pipe()

    def ring(self, topic: Topic) -> None:
        raise NotImplementedError

    def _listen(self) -> None:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Runs before the first `on` returns."""

    def on(self, topic: Topic, callback: Callable[[], object]) -> None:
        """The callback runs on the bells' own thread, and must return at once."""
        with self._lock:
            self._callbacks[topic].append(callback)
            if self._thread is None:
                self._prepare()
                self._thread = threading.Thread(target=self._listen, name="bells", daemon=True)
                self._thread.start()

    def close(self) -> None:
        os.close(self._close)
        if self._thread:
            self._thread.join()
        os.close(self._closed)

    def _wait(self, descriptor: int | None, seconds: float | None = None) -> bool:
        """Waits for something to read. False once closed."""
        poll = select.poll()
        for watched in (self._closed, descriptor):
            if watched is not None:
                poll.register(watched, select.POLLIN)
        return self._closed not in dict(poll.poll(seconds and seconds * 1000))

    def _call(self, topics: Iterable[str]) -> None:
        for topic in set(topics):
            for callback in self._callbacks.get(topic, ()):
                callback()


class PipeBells(Bells):
    """For SQLite, where all processes share a host: each one that listens has a named pipe."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._path = folder / f"{secrets.token_hex(8)}.bell"
        folder.mkdir(mode=0o700, exist_ok=True)

    def ring(self, topic: Topic) -> None:
        with suppress(OSError):
            for path in self._folder.glob("*.bell"):
                try:
                    pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                except OSError as error:
                    if error.errno == errno.ENXIO:  # Its process has died.
                        path.unlink(missing_ok=True)
                    continue
                with suppress(OSError):
                    os.write(pipe, topic.encode())
                os.close(pipe)

    def _prepare(self) -> None:
        # Named only once it is open, or a ringer would take it for a dead process's.
        unnamed = self._path.with_suffix(".new")
        os.mkfifo(unnamed, 0o600)
        self._pipe = os.open(unnamed, os.O_RDWR)
        unnamed.rename(self._path)

    def _listen(self) -> None:
        while self._wait(self._pipe):
            self._call(os.read(self._pipe, 4096).decode())
        self._path.unlink(missing_ok=True)
        os.close(self._pipe)


class PostgresBells(Bells):
    def __init__(self, db: Database) -> None:
        super().__init__()
        self._db = db

    def ring(self, topic: Topic) -> None:
        with suppress(SQLAlchemyError), self._db.engine.begin() as connection:
            connection.exec_driver_sql(f"NOTIFY pacsai, '{topic}'")

    def _listen(self) -> None:
        import psycopg

        address = self._db.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while True:
            try:
                with psycopg.connect(address, autocommit=True, **self._db.connect_options) as connection:
                    connection.execute("LISTEN pacsai")
                    # Whatever rang while we were not listening.
                    self._call(Topic)
                    while self._wait(connection.fileno()):
                        self._call([notice.payload for notice in connection.notifies(timeout=0)])
                    return
            except psycopg.Error:
                log.debug("Lost the database's notifications; connecting again")
                if not self._wait(None, 1):
                    return
