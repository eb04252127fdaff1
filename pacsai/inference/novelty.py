"""How far a picture's appearance lies from the training data's.

The classifiers are trained to ignore a device's look, so their features would hide a change in it. This
measures the look itself: tone, detail at four scales, and the lungs' framing.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from pacsai.inference.bundle import Appearance
from pacsai.inference.geometry import resize
from pacsai.inference.preprocess import LungCrop

#: Coarse enough that a full-size radiograph and a small training copy of it agree.
SIDE = 160


def describe(crop: LungCrop) -> NDArray[np.float64]:
    picture, lungs = resize(crop.picture, SIDE, SIDE), resize(crop.lungs, SIDE, SIDE)
    shares = np.cumsum(np.bincount(picture.ravel(), minlength=256)) / picture.size
    tones = np.searchsorted(shares, [0.02, 0.25, 0.5, 0.75, 0.98]) / 255
    level, detail = picture.astype(np.float32), []
    for _ in range(4):
        coarser = np.asarray(cv2.pyrDown(level), np.float32)
        detail.append(np.log(np.abs(level - cv2.pyrUp(coarser)).mean() + 0.05))
        level = coarser
    return np.array([*tones, *detail, lungs.mean() / 255, crop.box.width, crop.box.height])


def log_distance(description: NDArray[np.float64], appearance: Appearance) -> float:
    offset = description - appearance.mean
    return float(np.log(offset @ appearance.precision @ offset + 1e-9) / 2)


def novelty(crop: LungCrop, appearance: Appearance) -> float:
    return (
        log_distance(describe(crop), appearance) - appearance.log_distance_mean
    ) / appearance.log_distance_deviation
