"""Random changes that mean nothing, so that a network cannot lean on a source's look."""

import cv2
import numpy as np
from numpy.random import Generator

from pacsai.inference.geometry import Grey, resize
from pacsai.training.recipe import Augmentation


def augment(
    picture: Grey,
    masks: list[Grey],
    kind: Augmentation,
    rng: Generator,
    flip: bool = True,
    restyled: float = 1.0,
) -> list[Grey]:
    """Returns the changed picture, then its masks, moved alike."""
    planes = [picture, *masks]
    if kind == "none":
        return planes
    if flip and rng.random() < 0.5:
        planes = [np.fliplr(plane).copy() for plane in planes]
    if kind == "paper":
        planes = _warp(planes, rng.uniform(-15, 15), 0)
        return [np.asarray(cv2.convertScaleAbs(planes[0], alpha=rng.uniform(0.9, 1.1))), *planes[1:]]
    if rng.random() < 0.8:
        planes = _warp(planes, rng.normal(0, 5), rng.normal(0, 0.04))
    picture = _resolution(planes[0], rng) if rng.random() < 0.6 else planes[0]
    return [restyle(picture, rng) if rng.random() < restyled else picture, *planes[1:]]


def _warp(planes: list[Grey], degrees: float, shear: float) -> list[Grey]:
    height, width = planes[0].shape
    matrix = np.asarray(cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1), np.float64)
    matrix[0, 1:] += shear, -shear * height / 2
    return [np.asarray(cv2.warpAffine(plane, matrix, (width, height)), np.uint8) for plane in planes]


def restyle(picture: Grey, rng: Generator) -> Grey:
    """What differs between detectors, vendors' processing and archives."""
    for chance, change in (
        (0.7, _band_gains),
        (0.25, _local_contrast),
        (0.8, _tone_curve),
        (0.1, _annotation),
        (0.3, _noise),
        (0.3, _compression),
    ):
        if rng.random() < chance:
            picture = change(picture, rng)
    return picture


def _band_gains(picture: Grey, rng: Generator) -> Grey:
    """Multi-scale enhancement, as radiography vendors apply it: a gain for each octave."""
    levels = [picture.astype(np.float32)]
    for _ in range(5):
        levels.append(np.asarray(cv2.pyrDown(levels[-1]), np.float32))
    # Neighbouring octaves move together, so the gains are a random walk from coarse to fine.
    gains = np.exp(np.cumsum(rng.normal(0.03, 0.17, 5)))
    result = levels[-1]
    for gain, coarse, fine in zip(gains.tolist(), levels[:0:-1], levels[-2::-1], strict=True):
        result = np.asarray(cv2.pyrUp(result - gain * coarse, dstsize=fine.shape[::-1])) + gain * fine
    return np.clip(result * 0.85 + 19, 0, 255).astype(np.uint8)


def _local_contrast(picture: Grey, rng: Generator) -> Grey:
    tiles = int(rng.integers(2, 8))
    equalised = cv2.createCLAHE(rng.uniform(1, 3), (tiles, tiles)).apply(picture)
    share = rng.uniform(0.3, 1)
    return np.asarray(cv2.addWeighted(equalised, share, picture, 1 - share, 0), np.uint8)


def _tone_curve(picture: Grey, rng: Generator) -> Grey:
    knots = np.concatenate([[0], np.cumsum(rng.uniform(0.5, 1.5, 5))])
    levels = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.3))
    curve = np.interp(levels, np.linspace(0, 1, 6), knots / knots[-1])
    black, white = rng.uniform(-20, 50), rng.uniform(205, 275)
    return np.asarray(
        cv2.LUT(picture, np.clip(black + curve * (white - black), 0, 255).astype(np.uint8)), np.uint8
    )


def _annotation(picture: Grey, rng: Generator) -> Grey:
    """Letters and arrows, which only journal figures would otherwise carry."""
    marked = picture.copy()
    height, width = picture.shape
    shade = (int(rng.choice([0, 255])),)
    for _ in range(rng.integers(1, 4)):
        x, y = int(rng.integers(width)), int(rng.integers(height))
        if rng.random() < 0.5:
            text = "".join(rng.choice(list("ALRP 0123"), rng.integers(1, 7)))
            cv2.putText(marked, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.7), shade)
        else:
            dx, dy = rng.integers(-width // 10, width // 10 + 1, 2).tolist()
            cv2.arrowedLine(marked, (x, y), (x + dx, y + dy), shade, int(rng.integers(1, 3)), tipLength=0.3)
    return marked


def _noise(picture: Grey, rng: Generator) -> Grey:
    grain = rng.standard_normal(picture.shape, np.float32) * rng.uniform(0.5, 4)
    return np.clip(picture + grain, 0, 255).astype(np.uint8)


def _resolution(picture: Grey, rng: Generator) -> Grey:
    height, width = picture.shape
    scale = min(1.0, rng.uniform(180, 320) / max(height, width))
    return resize(resize(picture, max(1, round(width * scale)), max(1, round(height * scale))), width, height)


def _compression(picture: Grey, rng: Generator) -> Grey:
    _, encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.uint8)


def reframe(planes: list[Grey], rng: Generator) -> list[Grey]:
    """Adds a border of any shade around a picture, and room to match around its masks."""
    top, bottom, left, right = (rng.uniform(0, 0.25, 4) * planes[0].shape[0] * (rng.random(4) < 0.6)).astype(
        int
    )
    shades = [int(rng.choice([0, 0, 255, int(rng.integers(256))]))] + [0] * (len(planes) - 1)
    return [
        np.pad(plane, ((top, bottom), (left, right)), constant_values=shade)
        for plane, shade in zip(planes, shades, strict=True)
    ]


def roughen(mask: Grey, rng: Generator) -> Grey:
    """Moves a mask's edge by a few pixels, as another segmenter or resolution would."""
    kernel = np.ones(rng.choice([1, 3, 5, 7], 2).tolist(), np.uint8)
    return np.asarray((cv2.dilate if rng.random() < 0.6 else cv2.erode)(mask, kernel), np.uint8)
