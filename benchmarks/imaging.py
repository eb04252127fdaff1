"""Each stage from file to results for a 2500×3000 16-bit image, and `analyze` on one file and on many.

Run from the repository's root: python -m benchmarks.imaging [--files 1000]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pydicom import uid

from pacsai import pipeline
from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from tests.images import chest, save

SYNTAXES = {
    "uncompressed": uid.ExplicitVRLittleEndian,
    "RLE": uid.RLELossless,
    "JPEG Lossless": uid.JPEGLosslessSV1,
    "JPEG-LS": uid.JPEGLSLossless,
    "JPEG 2000": uid.JPEG2000Lossless,
    "HTJ2K": uid.HTJ2KLossless,
}
REPEATS = 9


def stages(path: Path, analyser: Analyser, kinds: set[ResultKind]) -> dict[str, float]:
    """Median milliseconds."""
    runs = [pipeline.analyse([pipeline.Request(path, kinds)], analyser)[0] for _ in range(REPEATS)]
    assert runs[0].reading, runs[0].reason
    return {stage: 1000 * statistics.median(run.seconds[stage] for run in runs) for stage in runs[0].seconds}


def command_seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("pacsai"), "analyze", *arguments], check=True, capture_output=True
    )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000, help="how many images the folder holds")
    count = parser.parse_args().files
    analyser = Analyser(Bundle.open())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = {name: save(chest(3000, 2500, syntax), scratch / name) for name, syntax in SYNTAXES.items()}
        large = files.pop("uncompressed")
        print(f"Milliseconds, median of {REPEATS}, on {analyser.device}")
        for stage, milliseconds in stages(large, analyser, set(ResultKind)).items():
            print(f"  {stage:24}{milliseconds:8.1f}")
        for name, path in files.items():
            print(f"  {'decode ' + name:24}{stages(path, analyser, set())['decode']:8.1f}")
        for rows in (224, 7000):
            total = sum(stages(save(chest(rows), scratch / "other"), analyser, set(DEFAULT_KINDS)).values())
            print(f"  {f'all stages, {rows} rows':24}{total:8.1f}")

        for label, options in (("", ()), (" with --out", ("--out", scratch / "out"))):
            seconds = statistics.median(command_seconds(large, *options) for _ in range(3))
            print(f"analyze on one file{label}: {seconds:.2f} s")
        (scratch / "folder").mkdir()
        for number in range(count):
            os.link(large, scratch / "folder" / str(number))
        seconds = command_seconds(scratch / "folder", "--json")
        print(
            f"analyze on {count} files (in the page cache): {seconds:.1f} s, {count / seconds:.1f} a second"
        )


if __name__ == "__main__":
    main()
