"""A small site: the sample chest in many variations, some with a painted opacity."""

import csv

import cv2
import numpy as np
import pytest

from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.inference.geometry import scaled_to
from pacsai.radiograph import read_picture
from pacsai.training.data import Data
from tests.images import SAMPLES

SPLITS = ["train"] * 24 + ["validation"] * 36 + ["test"] * 36


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    chest, leg = (scaled_to(read_picture(SAMPLES / f"{name}_UNCR.dcm"), 256) for name in ("RG1", "RG3"))
    lungs = (Analyser(Bundle.open(), "cpu").read(chest).lungs > 0).astype(np.uint8)
    cv2.imwrite(str(folder / "lungs.png"), lungs)
    cv2.imwrite(str(folder / "leg.png"), leg)
    findings, outlines = [], []
    for number, split in enumerate(SPLITS):
        patches = np.zeros_like(chest)
        for x in (60, 185)[: number % 3]:
            cv2.circle(patches, (x, int(rng.integers(100, 150))), 30, 1, cv2.FILLED)
        haze = cv2.GaussianBlur(patches * 70.0, (0, 0), 5) + rng.normal(0, 2, chest.shape)
        cv2.imwrite(str(folder / f"{number}.png"), np.clip(chest * 0.8 + haze, 0, 255).astype(np.uint8))
        cv2.imwrite(str(folder / f"{number}-infection.png"), patches * lungs)
        row = {"image": f"{number}.png", "split": split, "patient": f"p{number}", "source": "ab"[number % 2]}
        findings.append(row | {"pneumonia": int(number % 3 > 0), "covid19": int(number % 3 == 2)})
        if number % 4 == 0:
            infection = f"{number}-infection.png" if number % 3 else ""
            outlines.append(row | {"lung_mask": "lungs.png", "infection_mask": infection})
    write_table(folder / "findings.csv", findings)
    write_table(folder / "lungs.csv", outlines)
    write_table(
        folder / "not_frontal_chest.csv",
        [{"image": "leg.png", "split": "test", "patient": "leg", "shows": "leg"}],
    )
    return folder


@pytest.fixture(scope="package")
def data(site):
    return Data(site, cache=site / "cache")
