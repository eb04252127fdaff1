"""The tables of a data folder, and their pictures."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np

from pacsai.errors import PacsaiError, Refusal
from pacsai.inference.bundle import Bundle
from pacsai.inference.geometry import Grey, resize, scaled_to
from pacsai.inference.lungs import LungFinder
from pacsai.inference.preprocess import WORKING_SIDE, content_box
from pacsai.inference.runtime import load
from pacsai.radiograph import read_picture
from pacsai.training.recipe import Recipe
from pacsai.training.tables import Row, check_splits, read_table

FINDINGS, LUNGS, NOT_FRONTAL = "findings.csv", "lungs.csv", "not_frontal_chest.csv"


@dataclass(frozen=True)
class Data:
    """A folder with the three tables, or one findings table on its own."""

    location: Path
    #: The bundle whose localiser and segmenter outline the lungs for a classifier; the shipped one if None.
    bundle_folder: Path | None = None
    #: Where those outlines are kept between runs.
    cache: Path | None = None

    @cached_property
    def _tables(self) -> dict[str, list[Row]]:
        paths = {table: self.location / table for table in (FINDINGS, LUNGS, NOT_FRONTAL)}
        if self.location.is_file():
            paths = {FINDINGS: self.location}
        tables = {table: read_table(path) for table, path in paths.items() if path.is_file()}
        if not tables:
            raise PacsaiError(f"{self.location} is neither a CSV file nor a folder that holds {FINDINGS}.")
        check_splits([row for rows in tables.values() for row in rows])
        return tables

    def rows(self, table: str, split: str | None = None, recipe: Recipe | None = None) -> list[Row]:
        """Empty when there is no such table."""
        without, only = (recipe.without, recipe.only) if recipe else ((), {})
        sources = {row.source for rows in self._tables.values() for row in rows}
        if unknown := [source for source in without if source.casefold() not in sources]:
            raise PacsaiError(f"{self.location} has no source {unknown[0]!r} to leave out.")
        return [
            row
            for row in self._tables.get(table, [])
            if split in (None, row.split)
            and row.source not in map(str.casefold, without)
            and all(row.cells.get(column, value) == value for column, value in only.items())
        ]

    @cached_property
    def bundle(self) -> Bundle:
        return Bundle.open(self.bundle_folder)

    @cached_property
    def _finder(self) -> LungFinder:
        networks = self.bundle.manifest.localiser, self.bundle.manifest.segmenter
        return LungFinder(*(load(self.bundle, network, "cpu", threads=1) for network in networks))

    def lungs(self, image: Path) -> Grey:
        """The mask that serving would find, which is the one that a classifier must learn on."""
        picture, manifest = load_picture(image), self.bundle.manifest
        key = hashlib.sha256(
            (manifest.localiser.sha256 + manifest.segmenter.sha256).encode() + picture.tobytes()
        )
        kept = self.cache / f"{key.hexdigest()[:32]}.png" if self.cache else None
        if kept and kept.is_file():
            return np.asarray(cv2.imread(str(kept), cv2.IMREAD_GRAYSCALE), np.uint8)
        mask = self._finder.find([picture], [content_box(picture)])[0].mask(picture.shape)
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            draft = kept.with_suffix(f".{os.getpid()}.png")
            cv2.imwrite(str(draft), mask, [cv2.IMWRITE_PNG_BILEVEL, 1])
            draft.replace(kept)
        return mask


@lru_cache(maxsize=12_000)
def load_picture(path: Path) -> Grey:
    """A PNG, JPEG or DICOM file at the size that serving works at."""
    if not cv2.haveImageReader(str(path)):
        try:
            return scaled_to(read_picture(path), WORKING_SIDE)
        except Refusal as refusal:
            raise PacsaiError(f"{path}: {refusal}") from None
    pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise PacsaiError(f"{path} is damaged and cannot be read as a picture.")
    if pixels.dtype != np.uint8:
        # A 16-bit PNG often uses only 10 or 12 of its bits.
        pixels = cv2.normalize(pixels, pixels, 0, 255, cv2.NORM_MINMAX)
    return scaled_to(np.asarray(pixels, np.uint8), WORKING_SIDE)


def load_mask(path: Path, shape: tuple[int, ...]) -> Grey:
    """0 or 255, whatever value the file uses for "inside"."""
    mask = resize(load_picture(path), shape[1], shape[0])
    return (mask > mask.max() / 2).astype(np.uint8) * np.uint8(255)


def balancing_weights(
    rows: Sequence[Row], group: Callable[[Row], Hashable], power: float = 1.0
) -> list[float]:
    """Sampling weights that sum to 1. With `power` 1 every group is drawn equally often; with 0, every row."""
    sizes = Counter(group(row) for row in rows)
    weights = [sizes[group(row)] ** -power for row in rows]
    total = sum(weights)
    return [weight / total for weight in weights]
