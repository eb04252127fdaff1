"""Finds the lungs, outlines them and tells them apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pacsai.errors import Refusal, Unsuitable
from pacsai.inference.geometry import Box, Grey, resize
from pacsai.inference.preprocess import SEGMENTER_MARGIN, whole_input
from pacsai.inference.runtime import Session

LEAST_SCORE = 0.2
#: Islands under this share of the outlined area are noise.
LEAST_ISLAND = 0.03
#: The least share of their own bounding box that real lungs fill, and of both lungs' area that one has.
LEAST_FILL = 0.2
LEAST_SHARE = 0.06
#: Grey levels per logit in `Lungs.fields`.
STEEPNESS = 16


@dataclass(frozen=True, eq=False)
class Lungs:
    box: Box
    #: For the lung on the picture's left, then its right: above 127 is inside. Kept as smooth fields
    #: so that an outline is as smooth at 3,000 px as at 300.
    fields: tuple[Grey, Grey]
    localiser_score: float

    def mask(self, shape: tuple[int, ...], values: tuple[int, int] = (255, 255)) -> Grey:
        mask = np.zeros(shape, np.uint8)
        region = mask[self.box.slices(shape)]
        left, right = (
            cv2.threshold(resize(field, region.shape[1], region.shape[0]), 127, value, cv2.THRESH_BINARY)[1]
            for field, value in zip(self.fields, values, strict=True)
        )
        np.maximum(left, right, out=region)
        return mask

    def fault(self) -> Refusal | None:
        """Why these cannot be a pair of lungs, if so."""
        inside = [field > 127 for field in self.fields]
        areas = [np.count_nonzero(lung) for lung in inside]
        if self.localiser_score < LEAST_SCORE or not sum(areas):
            return Unsuitable("no_lungs", "No lungs were found in the picture.")
        if min(areas) < LEAST_SHARE * sum(areas):
            return Unsuitable(
                "one_lung", "Only one lung could be outlined. The other may be absent or opaque."
            )
        extent = Box.around(inside[0] | inside[1])
        if sum(areas) < LEAST_FILL * extent.width * extent.height * inside[0].size:
            return Unsuitable(
                "implausible_lungs", "The outline that was found is not a plausible pair of lungs."
            )
        return None


@dataclass(frozen=True)
class LungFinder:
    localiser: Session
    segmenter: Session

    def find(self, pictures: Sequence[Grey], frames: Sequence[Box]) -> list[Lungs]:
        """Looks inside each upright picture's frame."""
        located = self.localiser(
            [whole_input(*case, self.localiser.size) for case in zip(pictures, frames, strict=True)]
        )
        # The margin stops at the frame, so that a border does not change what the segmenter sees.
        boxes = [
            Box(*found["box"].tolist()).grown(SEGMENTER_MARGIN).within(frame).snapped(picture.shape)
            for found, frame, picture in zip(located, frames, pictures, strict=True)
        ]
        size = self.segmenter.size
        outlined = self.segmenter([whole_input(*case, size) for case in zip(pictures, boxes, strict=True)])
        return [
            Lungs(box, split_lungs(resize(outline["lungs"][0], size, size)), found["score"].item())
            for box, outline, found in zip(boxes, outlined, located, strict=True)
        ]


def split_lungs(logits: NDArray[np.float32]) -> tuple[Grey, Grey]:
    field = np.clip(logits * STEEPNESS + 128, 0, 255).astype(np.uint8)
    outlines = cv2.findContours((field > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [cv2.contourArea(outline) for outline in outlines]
    islands = []
    for outline, area in zip(outlines, areas, strict=True):
        if area > LEAST_ISLAND * sum(areas):
            # Filled, so that a pacemaker or a dense patch leaves no hole.
            islands.append(
                np.asarray(cv2.drawContours(np.zeros_like(field), [outline], 0, (1,), cv2.FILLED), np.uint8)
            )
    sides = [np.zeros_like(field), np.zeros_like(field)]
    if islands:
        midline = _midline(np.sum(islands, axis=(0, 1)))
        for island in islands:
            share_on_left = island[:, :midline].sum() / island.sum()
            # Lungs that touch behind the sternum come as one island, which is cut; any other stays whole.
            cut = midline if 0.2 < share_on_left < 0.8 else round(share_on_left) * field.shape[1]
            sides[0][:, :cut] |= island[:, :cut]
            sides[1][:, cut:] |= island[:, cut:]
    left, right = (np.where(side, np.maximum(field, 128), np.where(field > 127, 0, field)) for side in sides)
    return left, right


def _midline(heights: NDArray[np.uint64]) -> int:
    """The deepest valley between two humps of the columns' lung heights, or 0 when there is one hump."""
    rim = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    depth = rim - heights
    floor = np.flatnonzero(depth == depth.max())
    column = int(floor[len(floor) // 2])
    return column if depth[column] > 0.4 * rim[column] else 0
