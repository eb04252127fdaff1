"""Child processes that do the work, so that a file which crashes or hangs a decoder costs only itself."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import batched
from multiprocessing import Pipe
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from pacsai.config.kinds import ResultKind
from pacsai.errors import PacsaiError, Refusal, Status, Unreadable

#: One line of `analyze --json`.
Record = dict[str, Any]

FILES_IN_A_BATCH = 8
#: Loading the networks costs about as much as analysing this many files.
FILES_WORTH_A_PROCESS = 24
MOST_PROCESSES = 8


@dataclass(frozen=True)
class Task:
    config: Path | None
    bundle: Path | None
    device: str | None
    out: Path | None
    kinds: frozenset[ResultKind]
    #: For each child, unless the settings say otherwise.
    threads: int | None = None


@dataclass(frozen=True)
class Ready:
    device: str
    model: str
    timeout_seconds: float


def plain_record(file: Path, status: Status, code: str | None, reason: str | None) -> Record:
    return {
        "input": str(file),
        "status": status,
        "reason": reason,
        "code": code,
        "outputs": [],
        "findings": {},
    }


class _Child:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._ready: Ready | None = None
        self._stopped = False
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pacsai.batch", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                # Nothing that a library prints may land among the JSON lines.
                stdout=subprocess.DEVNULL,
                env={"OPENBLAS_NUM_THREADS": "1"} | os.environ,
            )
        self._ready = None
        self._pipe.send(self._task)

    def ready(self) -> Ready:
        if self._ready is None:
            try:
                self._ready = self._receive()
            except EOFError, OSError:
                raise PacsaiError(
                    f"the analysis process stopped (exit status {self.process.wait()})"
                ) from None
        return self._ready

    def analyse(self, files: Sequence[Path], refusal: Refusal | None = None) -> list[Record]:
        timeout = self.ready().timeout_seconds
        try:
            self._pipe.send((files, refusal))
            if self._pipe.poll(timeout):
                return self._receive()
            fault = Unreadable("timed_out", f"Reading the image took over {timeout:g} seconds.")
        except EOFError, OSError:
            fault = Unreadable("crashed", "The image crashed the decoder.")
        self._replace()
        if refusal:
            # Not even its header could be read, as with a pipe or a dead network share.
            return [plain_record(files[0], fault.status, fault.code, fault.message)]
        if len(files) > 1:
            return [record for file in files for record in self.analyse([file])]
        return self.analyse(files, fault)

    def _replace(self) -> None:
        self.process.kill()
        self.process.wait()
        self._pipe.close()
        if self._stopped:
            raise PacsaiError("the analysis was stopped")
        self._start()

    def _receive(self) -> Any:
        if isinstance(message := self._pipe.recv(), PacsaiError):
            raise message
        return message

    def stop(self) -> None:
        self._stopped = True
        self.process.kill()
        self.process.wait()


class Pool:
    def __init__(self, task: Task, files: Sequence[Path]) -> None:
        cores = os.process_cpu_count() or 1
        count = max(1, min(cores, MOST_PROCESSES, len(files) // FILES_WORTH_A_PROCESS))
        self._files = files
        self.children = [
            _Child(replace(task, threads=cores // count if count > 1 else None)) for _ in range(count)
        ]
        self._threads = ThreadPoolExecutor(count)
        self._idle: SimpleQueue[_Child] = SimpleQueue()
        for child in self.children:
            self._idle.put(child)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self.children:
            child.stop()

    def ready(self) -> Ready:
        return self.children[0].ready()

    def records(self) -> Iterator[Record]:
        """In the order of the files."""
        batches = batched(self._files, FILES_IN_A_BATCH, strict=False)
        for records in self._threads.map(self._analyse, batches):
            yield from records

    def _analyse(self, files: Sequence[Path]) -> list[Record]:
        child = self._idle.get()
        try:
            return child.analyse(files)
        finally:
            self._idle.put(child)
