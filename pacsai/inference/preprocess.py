"""What each network is fed. Training imports these functions, so they exist once."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from pacsai.inference.bundle import Framing, InputContract, Normalisation
from pacsai.inference.geometry import Box, Grey, resize

#: Every picture is scaled to this first, small ones too. The steps in a mask's edge would otherwise tell a
#: classifier the source's resolution, and in public data that predicts the label.
WORKING_SIDE = InputContract().working_side
#: The side of the masked lung crop that the classifiers are given.
CROP_SIDE = InputContract().crop_side
#: Room around the localiser's box for the segmenter, and around the mask for the classifiers.
SEGMENTER_MARGIN = 0.10
CROP_MARGIN = 0.035

NetworkInput = NDArray[np.float32]


class View(StrEnum):
    """The gate's classes, in the order of its output."""

    FRONTAL = "frontal chest"
    CUT_OFF = "cut-off chest"
    LATERAL = "lateral chest"
    OTHER = "other"


def content_box(picture: Grey) -> Box:
    """The picture without flat borders: padding, shutters and collimation, with or without text on them."""
    box = Box()
    # Twice, because one border can hide another.
    for _ in range(2):
        inner = picture[box.slices(picture.shape)]
        (top, bottom), (left, right) = _busy_span(inner), _busy_span(inner.T)
        box = Box(left, top, right, bottom).within(box)
    return box if min(box.width, box.height) > 0.15 else Box()


def _busy_span(picture: Grey) -> tuple[float, float]:
    samples = np.sort(picture[:, :: max(1, picture.shape[1] // 48)], axis=1)
    count = samples.shape[1]
    kept = max(1, round(count * 0.88))
    narrowest = (samples[:, kept - 1 :] - samples[:, : count - kept + 1]).min(axis=1)
    busy = np.flatnonzero(narrowest > 3)
    return (busy[0] / len(samples), (busy[-1] + 1) / len(samples)) if busy.size else (0.0, 1.0)


def whole_input(picture: Grey, box: Box, size: int) -> NetworkInput:
    """For the gate, the localiser and the segmenter."""
    crop = box.crop(picture, size)
    mean, deviation = cv2.meanStdDev(crop)
    return ((crop.astype(np.float32) - np.float32(mean.item())) / np.float32(deviation.item() + 1))[None]


@dataclass(frozen=True)
class LungCrop:
    """A picture and its lung mask (0 to 255), both `CROP_SIDE` square, and where they were cut from."""

    box: Box
    picture: Grey
    lungs: Grey

    @classmethod
    def cut(cls, picture: Grey, lungs: Grey, box: Box) -> Self:
        # Not snapped to pixels: a step of one moves a score more than two encodings of a picture may differ.
        box = box.grown(0)
        return cls(box, box.sample(picture, CROP_SIDE), box.sample(lungs, CROP_SIDE))


def crop_box(lungs: Grey, framing: Framing = "segmented") -> Box:
    return Box() if framing in ("raw", "outside") else Box.around_most(lungs, 0.001).grown(CROP_MARGIN)


def classifier_input(
    source: LungCrop, size: int, normalisation: Normalisation, framing: Framing = "segmented"
) -> NetworkInput:
    crop, inside = source.picture, (source.lungs > 127).view(np.uint8)
    lungs = resize(source.lungs, size, size)
    # Feathered, so that a score does not hang on the pixel at which the outline falls.
    weight: NetworkInput = np.divide(cv2.GaussianBlur(lungs, (0, 0), size / 128), 255, dtype=np.float32)
    if framing == "shape":
        return weight[None]
    table = _rank_table(crop, inside) if normalisation == "equalised" else _standard_table(crop, inside)
    # Shrunk as floats: rounding to grey levels at the final size is noise that a network responds to.
    values: NetworkInput = resize(cv2.LUT(crop, table.astype(np.float32)), size, size)
    if framing == "segmented":
        values *= weight
    elif framing == "outside":
        values *= np.float32(1) - weight
    return values[None]


def _standard_table(crop: Grey, inside: Grey) -> NDArray[np.float64]:
    mean, deviation = cv2.meanStdDev(crop, mask=inside)
    return (np.arange(256) - mean.item()) / (deviation.item() + 1)


def _rank_table(crop: Grey, inside: Grey) -> NDArray[np.float64]:
    """Each grey level's rank within the lungs' convex hull.

    Ranks do not change with a vendor's tone curve. The hull takes in the heart and mediastinum, so a
    uniformly hazy lung still ranks as bright, and leaves out the corners, where text and borders are.
    """
    hull = np.zeros_like(inside)
    if outlines := cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(outlines)), (1,))
    counts = cv2.calcHist([crop], [0], hull, [256], [0, 256]).ravel().astype(np.float64)
    ranks = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    return (ranks - 0.35) * 4


def sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
