"""What a long backlog does to intake and claims, and a long run to memory: python -m benchmarks.scale

Needs DCMTK and Redis. Images arrive while no worker runs; then a worker starts on them.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
import typer
from rich.console import Console
from rich.table import Table

from benchmarks.inbound import timed
from benchmarks.trips import Site
from pacsai.storage import jobs
from pacsai.storage.schema import Image, State
from tests.node import Command, ServedNode
from tests.peers import Postgres, Redis, StoreScp

STEP = 200


def send_step(site: Site) -> float:
    """Milliseconds for each image."""
    milliseconds = 1000 * timed(site.c_store(STEP, size=(256, 256))) / STEP
    for file in site.node.directory.glob("*.dcm"):
        file.unlink()
    return milliseconds


def claim_milliseconds(node: ServedNode) -> float:
    def claim() -> None:
        with node.store.db.write(durable=False) as session:
            assert jobs.claim(session, "benchmark")
            session.flush()
            session.rollback()

    return 1000 * median(timed(claim) for _ in range(200))


def megabytes(command: Command) -> str:
    processes = [psutil.Process(command.process.pid), *command.children()]
    return f"{sum(each.memory_info().rss for each in processes) / 1e6:.0f}"


def main(backlog: int = 10_000, images: int = 5000, postgresql: bool = False) -> None:
    queue = Table("Backlog", "Intake, ms an image", "Claim, ms")
    memory = Table("Images analysed", "serve, MB", "worker, MB")
    with ExitStack() as stack:
        enter = stack.enter_context
        directory = Path(enter(tempfile.TemporaryDirectory()))
        pacs = enter(StoreScp(directory / "pacs", "--ignore"))
        shared = {
            "broker": enter(Redis(directory / "redis")).url,
            "database": enter(Postgres()).new_database() if postgresql else None,
        }
        node = enter(ServedNode(directory, "--send-to", pacs.address, **shared))
        site = Site(node)
        for queued in range(0, backlog + 1, STEP):
            milliseconds = send_step(site)
            if queued in (STEP, backlog):
                queue.add_row(f"{queued:,}", f"{milliseconds:.1f}", f"{claim_milliseconds(node):.2f}")
        worker = enter(node.worker())
        for done in (images // 10, *range(images // 5, images + 1, images // 5)):
            while node.count(Image, Image.state == State.ANALYZED) < done:
                assert worker.running, worker.output()
                time.sleep(1)
            memory.add_row(f"{done:,}", megabytes(node), megabytes(worker))
    Console().print(queue, memory)


if __name__ == "__main__":
    typer.run(main)
