"""The node beside the paper's networks, torchxrayvision and Orthanc, in one run: make benchmark

Needs Orthanc with its DICOMweb plugin, DCMTK and Redis, and a machine that is doing nothing else.
"""

import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import typer
from rich.console import Console
from rich.table import Table

from benchmarks import inbound
from benchmarks.imaging import SYNTAXES, stages
from benchmarks.trips import Site, new_image, round_trips, site
from pacsai.config.kinds import DEFAULT_KINDS
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from tests.images import save
from tests.peers import Orthanc

SUSTAINED_IMAGES = 100


class Scorecard:
    def __init__(self, r: float) -> None:
        self.r = r
        self.missed = False
        self.table = Table("2500×3000, 16 bits", "Measured", "Relative", "Goal", "")

    def add(self, name: str, measured: str, relative: str = "", goal: str = "", met: bool = True) -> None:
        self.missed |= not met
        self.table.add_row(name, measured, relative, goal, "MISSED" if not met else "met" if goal else "")

    def time(self, name: str, seconds: float, at_most_r: float | None = None) -> None:
        goal = self._in_r(at_most_r) if at_most_r else ""
        met = not at_most_r or seconds <= at_most_r * self.r
        self.add(name, f"{1000 * seconds:.0f} ms", self._in_r(seconds / self.r), goal, met)

    def beside(self, name: str, seconds: float, plain: float) -> None:
        ratio = seconds / plain
        self.add(name, f"{1000 * seconds:.0f} ms", f"{ratio - 1:+.0%}", "within 20%", ratio <= 1.2)

    @staticmethod
    def _in_r(share: float) -> str:
        return f"R/{1 / share:.3g}" if share < 1 else f"{share:.2g} R"


def time_yardsticks() -> tuple[float, float, float]:
    from benchmarks import yardsticks

    paper_sized = yardsticks.paper_sized()
    return yardsticks.reference(), yardsticks.xrayvision(), paper_sized


def in_one_process(card: Scorecard, image: Path) -> Table:
    milliseconds = stages(image, Analyser(Bundle.open()), set(DEFAULT_KINDS))
    to_findings = (milliseconds["display"] + milliseconds["inference"]) / 1000
    card.time("Decoded pixels to findings, mask and heatmap", to_findings, 1 / 20)
    table = Table("Stage", "ms")
    for stage, each in milliseconds.items():
        table.add_row(stage, f"{each:.1f}")
    return table


def latency(card: Scorecard, node: Site, fleet: Site, rounds: int) -> None:
    doors = [(node, node.c_store), (node, node.stow), (fleet, fleet.c_store)]
    plain, stow, celery = round_trips(doors, rounds)
    card.time("C-STORE until four results are at the PACS", plain, 1 / 4)
    card.beside("  by STOW-RS", stow, plain)
    card.beside("  through Celery", celery, plain)
    for name in ("JPEG Lossless", "JPEG-LS", "JPEG 2000"):
        megabytes = len(new_image(SYNTAXES[name]).PixelData) / 1e6
        (seconds,) = round_trips([(node, partial(node.c_store, syntax=SYNTAXES[name]))], rounds)
        card.time(f"  from {name} ({megabytes:.1f} MB)", seconds, 1 / 2.5)
    for size in ((256, 256), (7000, 6000)):
        (seconds,) = round_trips([(node, partial(node.c_store, size=size))], 5)
        card.time(f"  at {size[1]}×{size[0]}", seconds)


def under_load(card: Scorecard, node: Site) -> None:
    send, before = node.c_store(SUSTAINED_IMAGES), node.processor_seconds()
    rate = SUSTAINED_IMAGES / node.seconds_until_delivered(send, SUSTAINED_IMAGES)
    card.add("Sustained", f"{rate:.1f} a second", f"{rate * card.r:.1f} per R", "5", rate * card.r >= 5)
    for name, spent, earlier in zip(("serve", "the worker"), node.processor_seconds(), before, strict=True):
        card.time(f"  processor time of {name} for each", (spent - earlier) / SUSTAINED_IMAGES)
    memory, idle = node.peak_bytes / 1e6, node.idle_share()
    card.add("Peak memory of the embedded node", f"{memory:.0f} MB", "", "1 GB", memory <= 1000)
    card.add("Idle", f"{idle:.1%} of a core", "", "2%", idle <= 0.02)


def through_the_node(card: Scorecard, directory: Path, rounds: int) -> None:
    with Orthanc(directory / "orthanc") as pacs, site(directory / "embedded", pacs.address) as node:
        with site(directory / "celery", pacs.address, celery=True) as fleet:
            latency(card, node, fleet, rounds)
        under_load(card, node)


def intake(card: Scorecard, directory: Path) -> None:
    with inbound.our_server(directory / "ours") as ours, inbound.their_server(directory / "theirs") as theirs:
        comparison = inbound.Comparison([ours, theirs[1]], rounds=5)
        ratio = comparison.add("", 10, partial(inbound.c_store, directory, 10, inbound.LARGE))
    card.add("Intake alone, with fsync", "", f"{ratio:.1f} × Orthanc", "2 ×", ratio >= 2)


def cold_start(*arguments: str | Path) -> float:
    command = [Path(sys.executable).with_name("pacsai"), *arguments]
    return median(
        inbound.timed(partial(subprocess.run, command, check=True, capture_output=True)) for _ in range(7)
    )


def main(rounds: int = 15) -> None:
    # In a process of its own, so that torch's threads and memory are gone before the node is timed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        r, xrayvision, paper_sized = pool.submit(time_yardsticks).result()
    card = Scorecard(r)
    card.time("R: the paper's networks in eager PyTorch", r)
    card.time("torchxrayvision's classifier and segmenter", xrayvision)
    card.time("The paper-sized networks, forced into int8", paper_sized, 1 / 2)
    with tempfile.TemporaryDirectory() as scratch:
        image = save(new_image(), Path(scratch, "chest.dcm"))
        breakdown = in_one_process(card, image)
        through_the_node(card, Path(scratch), rounds)
        intake(card, Path(scratch))
        card.time("pacsai analyze on one file, from a cold start", cold_start("analyze", image), 1.5)
        card.time("pacsai --help", cold_start("--help"), 0.3)
    Console(width=120).print(card.table, breakdown)
    raise typer.Exit(card.missed)


if __name__ == "__main__":
    typer.run(main)
