"""Whether CUDA makes the CPU's calls, and how fast: python -m benchmarks.gpu [DICOM_FILE]...

Needs the `gpu` and `demo` extras. With no files, it uses the pydicom-data chest at several sizes and gammas.
"""

from functools import partial
from importlib import resources
from pathlib import Path
from statistics import median
from timeit import repeat
from typing import Annotated

import numpy as np
import typer

from pacsai.errors import PacsaiError, Refusal
from pacsai.findings import Reading
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.inference.runtime import load
from pacsai.radiograph import read_picture

BATCH = 64
CHEST = Path(str(resources.files("data_store") / "data" / "RG1_UNCR.dcm"))


def calls(result: Reading | Refusal) -> object:
    return result.code if isinstance(result, Refusal) else [each.call for each in result.findings.values()]


def main(files: Annotated[list[Path] | None, typer.Argument()] = None, device: str = "cuda") -> None:
    bundle = Bundle.open()
    try:
        tried, cpu = Analyser(bundle, device), Analyser(bundle, "cpu")
    except PacsaiError as error:
        raise SystemExit(error) from None
    pictures = [read_picture(file) for file in files or ()] or [
        (255 * (read_picture(CHEST, side) / 255) ** gamma).astype(np.uint8)
        for side in (256, 512, 1024)
        for gamma in (0.6, 1, 1.6)
    ]
    pairs = list(zip(tried.read_batch(pictures), cpu.read_batch(pictures), strict=True))
    differing = sum(calls(ours) != calls(theirs) for ours, theirs in pairs)
    gaps = [
        abs(finding.probability - theirs.findings[label].probability)
        for ours, theirs in pairs
        if isinstance(ours, Reading) and isinstance(theirs, Reading)
        for label, finding in ours.findings.items()
    ]
    print(
        f"{differing} of {len(pairs)} pictures get other calls; the widest gap is {max(gaps, default=0):.3f}"
    )

    seconds = median(repeat(partial(tried.read_batch, pictures[-1:]), number=1, repeat=50))
    print(f"Pixels to findings on {tried.device}: {1000 * seconds:.1f} ms")
    seconds = 0.0
    for network in bundle.manifest.networks:
        session = load(bundle, network, tried.device)
        batch = list(
            np.random.default_rng(0).standard_normal((BATCH, 1, network.size, network.size), np.float32)
        )
        seconds += median(repeat(partial(session, batch), number=1, repeat=9))
    print(f"Through the networks, {BATCH} at a time: {BATCH / seconds:.0f} images a second")
    raise typer.Exit(differing > 0)


if __name__ == "__main__":
    typer.run(main)
