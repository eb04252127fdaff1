"""Child processes that decode pixels for WADO-RS, so that a decoder's crash or hang costs one request."""

import os
import queue
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, BinaryIO

from pacsai.errors import PacsaiError, Unreadable
from pacsai.storage.spool import Spool

PROCESSES = 2
MAX_SECONDS = 60
MAX_MEMORY_BYTES = 2 * 1024**3
#: A child that has waited this long leaves, and gives its memory back.
IDLE_SECONDS = 120


class Busy(PacsaiError):
    pass


@dataclass(frozen=True)
class Rendering:
    extension: str
    quality: int
    viewport: tuple[int, int] | None
    #: Centre, width and function.
    window: tuple[float, float, str] | None


class Decoder:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._children = [_Child() for _ in range(PROCESSES)]
        # The last one used is taken first, so a second starts only under load.
        self._free: queue.LifoQueue[_Child] = queue.LifoQueue()
        for child in self._children:
            self._free.put(child)

    def run(self, task: str, source: Path, *arguments: Any) -> BinaryIO:
        """Runs a function of `pixels`, and returns its output as a file that vanishes when closed."""
        output = self._spool.incoming / secrets.token_hex(16)
        try:
            with self._borrow() as child:
                child.call((task, source, arguments, output))
            return output.open("rb")
        finally:
            output.unlink(missing_ok=True)

    def close(self) -> None:
        for child in self._children:
            child.end()

    @contextmanager
    def _borrow(self) -> Iterator[_Child]:
        try:
            child = self._free.get(timeout=MAX_SECONDS)
        except queue.Empty:
            raise Busy("Too many images are waiting to be decoded.") from None
        try:
            yield child
        finally:
            self._free.put(child)


class _Child:
    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, job: object) -> None:
        # One that was started for an earlier job may have left since.
        for _ in range(2 if self._running else 1):
            _, pipe = self._running = self._running or _start()
            try:
                pipe.send(job)
                if not pipe.poll(MAX_SECONDS):
                    self.end()
                    break
                refusal = pipe.recv()
            except EOFError, OSError:
                self.end()
                continue
            if refusal:
                raise refusal
            return
        raise Unreadable("undecodable", "The image crashed its decoder, or took too long.")

    def end(self) -> None:
        running, self._running = self._running, None
        if running:
            process, pipe = running
            process.kill()
            process.wait()
            pipe.close()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.pixels", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            # A codec's complaints can quote the file.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
            umask=0o077,
        )
    return process, ours
