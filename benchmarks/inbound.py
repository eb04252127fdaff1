"""Intake, DICOMweb and backfill, beside Orthanc in the same run: python -m benchmarks.inbound

Needs Orthanc with its DICOMweb plugin, and DCMTK. No worker runs, and both servers fsync what they store.
"""

import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Annotated

import psutil
import requests
import typer
from rich.console import Console
from rich.table import Table

from pacsai.config.settings import Settings
from pacsai.network.backfill.job import Backfill
from pacsai.storage.store import Store
from tests.dashboard import archive
from tests.images import chest, encode, save
from tests.inbound.doors import STOW_TYPE, Doors, stow_body
from tests.inbound.wire import Wire
from tests.peers import HOST, Orthanc, program

LARGE, SMALL = (3000, 2500), (512, 512)
#: Without it DCMTK, and so Orthanc, waits 40 ms for each acknowledgement. Both servers get the quick sender.
os.environ["TCP_NODELAY"] = "1"


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int
    url: str
    session: requests.Session

    def cpu(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in [self.process, *self.process.children()])

    def send(self, sender: str, *files: Path) -> None:
        subprocess.run([program(sender), HOST, str(self.port), *files], check=True)

    def post(self, body: bytes) -> None:
        self.session.post(f"{self.url}/studies", body, headers={"Content-Type": STOW_TYPE}).raise_for_status()

    def get(self, path: str, accept: str = "*/*") -> None:
        with self.session.get(self.url + path, headers={"Accept": accept}, stream=True) as response:
            response.raise_for_status()
            for _ in response.iter_content(1 << 20):
                pass


def _serve(directory: Path, rows: int, pipe: Connection) -> None:
    with Doors(directory) as doors:
        if rows:
            archive.fill(doors.store, rows)
        web = doors.open_http()
        pipe.send((doors.port, web.url, web.headers))
        pipe.recv()


@contextmanager
def our_server(directory: Path, rows: int = 0) -> Iterator[Server]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(directory, rows, theirs), daemon=True)
    child.start()
    theirs.close()
    port, url, headers = ours.recv()
    with requests.Session() as session:
        session.headers.update(headers)
        yield Server(psutil.Process(child.pid), port, url, session)
    ours.send(None)
    child.join()


@contextmanager
def their_server(directory: Path) -> Iterator[tuple[Orthanc, Server]]:
    """With the largest PDU that Orthanc allows."""
    with Orthanc(directory, MaximumPduLength=131072) as orthanc, requests.Session() as session:
        yield (
            orthanc,
            Server(psutil.Process(orthanc.process.pid), orthanc.dicom_port, orthanc.dicomweb_url, session),
        )


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Comparison:
    def __init__(self, servers: list[Server], rounds: int) -> None:
        self.servers, self.rounds = servers, rounds
        self.table = Table("ms each", "pacsai", "Orthanc", "Times quicker", "pacsai CPU", "Orthanc CPU")

    def add(self, name: str, count: int, prepare: Callable[[], Callable[[Server], object]]) -> float:
        """Returns how many times quicker we are. The servers take turns, and the first round is a warm-up."""
        wall: list[list[float]] = [[] for _ in self.servers]
        cpu = [0.0 for _ in self.servers]
        for number in range(self.rounds + 1):
            action = prepare()
            for index, server in enumerate(self.servers):
                os.sync()
                before = server.cpu()
                seconds = timed(partial(action, server))
                if number:
                    wall[index].append(1000 * seconds / count)
                    cpu[index] += 1000 * (server.cpu() - before) / count / self.rounds
        ours, theirs = map(median, wall)
        self.table.add_row(name, *(f"{each:.1f}" for each in (ours, theirs, theirs / ours, *cpu)))
        return theirs / ours


def files(directory: Path, count: int, size: tuple[int, int]) -> list[Path]:
    return [save(chest(*size), directory / f"{number}.dcm") for number in range(count)]


def c_store(directory: Path, count: int, size: tuple[int, int]) -> Callable[[Server], object]:
    batch = files(directory, count, size)
    return lambda server: server.send("storescu", *batch)


def intake(comparison: Comparison, directory: Path) -> None:
    def stow(count: int, size: tuple[int, int]) -> Callable[[Server], object]:
        bodies = [stow_body(encode(chest(*size))) for _ in range(count)]
        return lambda server: [server.post(body) for body in bodies]

    for label, count, size in (("15 MB", 10, LARGE), ("0.5 MB", 40, SMALL)):
        comparison.add(f"C-STORE, {label}", count, partial(c_store, directory, count, size))
        comparison.add(f"STOW-RS, {label}", count, partial(stow, count, size))
    comparison.add("storescu, one 0.5 MB file", 1, partial(c_store, directory, 1, SMALL))


def retrieval(comparison: Comparison) -> None:
    image = chest(*LARGE)
    for server in comparison.servers:
        server.post(stow_body(encode(image)))
    instance = (
        f"/studies/{image.StudyInstanceUID}/series/{image.SeriesInstanceUID}/instances/{image.SOPInstanceUID}"
    )
    for name, path, accept in [
        ("QIDO-RS, 100 studies", "/studies?limit=100", "*/*"),
        ("WADO-RS, 15 MB instance", instance, "*/*"),
        ("WADO-RS, its metadata", f"{instance}/metadata", "*/*"),
        ("WADO-RS, its frame", f"{instance}/frames/1", "*/*"),
        ("WADO-RS, rendered", f"{instance}/rendered", "image/jpeg"),
    ]:

        def five_times(server: Server, path: str = path, accept: str = accept) -> None:
            for _ in range(5):
                server.get(path, accept)

        comparison.add(name, 5, lambda: five_times)


def crowd(server: Server, directory: Path, table: Table) -> None:
    with ThreadPoolExecutor(50) as pool:
        batch = files(directory, 50, LARGE)
        sending = [pool.submit(server.send, "storescu", file) for file in batch]
        peak = 0
        while not all(each.done() for each in sending):
            peak = max(peak, server.process.memory_info().rss)
            time.sleep(0.02)
        for each in sending:
            each.result()
    table.add_row("50 senders of 15 MB at once: peak memory", f"{peak / 1e6:.0f} MB")
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(Wire(server.port))
        before = server.cpu()
        time.sleep(5)
        table.add_row("30 idle associations", f"{(server.cpu() - before) / 5:.1%} of a core")


def searches(server: Server, rows: int, table: Table) -> None:
    study = 10**7 + rows // 2
    for path in (
        "/studies?limit=100",
        f"/studies?PatientID={10**6 + rows // 6}",
        "/studies?PatientName=garcia*&limit=100",
        f"/studies?StudyDate={time.strftime('%Y%m%d')}&limit=100",
        "/series?limit=100",
        "/instances?limit=100",
        f"/studies/{study}/series",
    ):
        seconds = median(timed(partial(server.get, path)) for _ in range(7))
        table.add_row(f"{path} in {rows:,} images", f"{1000 * seconds:.1f} ms")


def backfills(orthanc: Orthanc, directory: Path, table: Table) -> None:
    images = [chest(*LARGE) for _ in range(10)]
    for image in images:
        orthanc.upload(encode(image))
    studies = [str(image.StudyInstanceUID) for image in images]
    for method, source in (
        ("C-GET", orthanc.address),
        ("C-MOVE", orthanc.address),
        ("WADO-RS", orthanc.dicomweb_url),
    ):
        settings = Settings(data_dir=directory / method / "data")
        with our_server(directory / method) as server, Store.open(settings) as store:
            orthanc.know("pacsai", "PACSAI", server.port)
            job = Backfill(settings, store, source, move=method == "C-MOVE")
            seconds = timed(partial(job.fetch, studies, False, len(studies), lambda *_: None))
            job.archive.close()
        assert job.tally.images == len(images), job.tally
        table.add_row(f"Backfill by {method}, a 15 MB study", f"{1000 * seconds / len(images):.0f} ms")


def main(
    rounds: Annotated[int, typer.Option(help="Each figure is the median of this many.")] = 5,
    rows: Annotated[int, typer.Option(help="Images on record for the searches at scale.")] = 100_000,
    only: Annotated[str, typer.Option(help="intake, retrieval, crowd, searches or backfill.")] = "",
) -> None:
    table = Table("pacsai alone", "")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        orthanc, theirs = stack.enter_context(their_server(directory / "orthanc"))
        ours = stack.enter_context(our_server(directory / "pacsai"))
        comparison = Comparison([ours, theirs], rounds)
        if only in ("", "intake"):
            intake(comparison, directory)
        if only in ("", "retrieval"):
            retrieval(comparison)
        if only in ("", "crowd"):
            crowd(ours, directory, table)
        if only in ("", "backfill"):
            backfills(orthanc, directory, table)
        if only in ("", "searches"):
            with our_server(directory / "large", rows) as large:
                searches(large, rows, table)
    Console(width=120).print(*(each for each in (comparison.table, table) if each.row_count))


if __name__ == "__main__":
    typer.run(main)
