"""From stored values to the picture that a viewer would show, shrunk before anything costly is done."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from pacsai.errors import NotForUs, Unreadable, Unsuitable
from pacsai.radiograph.decoding import Layout, Pixels
from pacsai.radiograph.header import Header
from pacsai.radiograph.tone import Tone
from pacsai.radiograph.values import integer, numbers, text

LONGEST_SIDE = 1024


@dataclass(frozen=True, eq=False)
class Display:
    #: Bone is white, and shutters and padding are black.
    picture: NDArray[np.uint8]
    #: None for a source stored in colour, which has no grey-scale pipeline.
    tone: Tone | None


def halvings(header: Header, longest_side: int = LONGEST_SIDE) -> int:
    """Halving is the quickest way to shrink, and what JPEG 2000 offers, so every syntax gets one grid.

    It stops before the picture falls under 70% of `longest_side`.
    """
    longer, shorter = max(header.rows, header.columns), min(header.rows, header.columns)
    count = 0
    while longer >> (count + 1) >= 0.7 * longest_side and shorter >> (count + 1):
        count += 1
    return count


def display(header: Header, pixels: Pixels, longest_side: int = LONGEST_SIDE) -> Display:
    layout = Layout(header)
    stored = _shrunk(_grey(pixels, header.dataset, layout), header, longest_side)
    hidden = _padding(stored, header.dataset) | _shuttered(stored.shape, header)
    step = max(1, max(stored.shape) // 96)
    sample = stored[::step, ::step][~hidden[::step, ::step]]
    if not sample.size or sample.min() == sample.max():
        raise Unsuitable("blank", "The image is blank.")
    in_colour = pixels.ndim == 3 or layout.photometric == "PALETTE COLOR"
    tone = Tone.choose(header.dataset, layout, sample)
    picture = tone.apply(stored)
    np.putmask(picture, hidden, 0)
    return Display(picture, None if in_colour else tone)


def _grey(pixels: Pixels, dataset: Dataset, layout: Layout) -> Pixels:
    if layout.photometric == "PALETTE COLOR" and pixels.ndim == 2:
        try:
            pixels = apply_color_lut(pixels, dataset)
        except Exception as error:  # pydicom's errors for a damaged table are many.
            raise Unreadable("unsupported_pixels", "The image's colour palette is damaged.") from error
    if pixels.ndim == 2:
        return pixels
    # Grey is the first sample in RGB and in YBR alike, so a wrong colour space in the header does no harm.
    sample = pixels[::8, ::8].astype(np.float32) / (255 if pixels.max() < 256 else pixels.max())
    colour_if_rgb, colour_if_ybr = (
        np.ptp(sample, axis=2) > 0.1,
        np.abs(sample[..., 1:] - 0.5).max(axis=2) > 0.05,
    )
    if min(colour_if_rgb.mean(), colour_if_ybr.mean()) > 0.02:
        raise NotForUs("colour", "It is a colour picture, not a radiograph.")
    return pixels[..., 0]


def _shrunk(stored: Pixels, header: Header, longest_side: int) -> Pixels:
    if stored.dtype == np.int8:
        stored = stored.astype(np.int16)
    while stored.shape[0] > header.rows >> halvings(header, longest_side):
        rows, columns = stored.shape[0] // 2, stored.shape[1] // 2
        stored = cv2.resize(stored[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    if (scale := longest_side / max(stored.shape)) < 1:
        rows, columns = (max(1, round(side * scale)) for side in stored.shape)
        stored = cv2.resize(stored, (columns, rows), interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(stored)


def _padding(stored: Pixels, dataset: Dataset) -> NDArray[np.bool_]:
    stated = numbers(dataset, "PixelPaddingValue")[:1]
    if not stated:
        return np.zeros(stored.shape, bool)
    stated += numbers(dataset, "PixelPaddingRangeLimit")[:1]
    # Written as US or as SS, whatever the pixels are.
    limits = np.clip(stated, -32768, 65535).astype(np.int32).astype(stored.dtype)
    padding = ((stored >= limits.min()) & (stored <= limits.max())).view(np.uint8)
    # Lone pixels of that value are picture. The rim is taken too, because shrinking mixed padding into it.
    return cv2.dilate(cv2.erode(padding, np.ones((3, 3), np.uint8)), np.ones((5, 5), np.uint8)).view(bool)


def _shuttered(shape: tuple[int, ...], header: Header) -> NDArray[np.bool_]:
    """Collimator attributes are not used: viewers ignore them, and devices fill them with other units."""
    hidden = np.zeros(shape, bool)
    for name in set(text(header.dataset, "ShutterShape").upper().split("\\")):
        if len(corners := _opening(header.dataset, name.strip())) >= 3:
            points = (corners - 0.5) * np.divide(shape, (header.rows, header.columns)) - 0.5
            opening = np.zeros(shape, np.uint8)
            cv2.fillPoly(opening, [np.rint(np.clip(points[:, ::-1], -9999, 9999)).astype(np.int32)], (1,))
            # An opening of next to nothing is an unfilled default.
            if cv2.countNonZero(opening) > 0.02 * opening.size:
                hidden |= opening == 0
    return hidden


def _opening(dataset: Dataset, shape: str) -> NDArray[np.float64]:
    """The corners of one shutter's opening, as (row, column) from 1."""
    if shape == "RECTANGULAR":
        left, right = (integer(dataset, f"Shutter{side}VerticalEdge") for side in ("Left", "Right"))
        upper, lower = (integer(dataset, f"Shutter{side}HorizontalEdge") for side in ("Upper", "Lower"))
        return np.array([(upper, left), (upper, right), (lower, right), (lower, left)], float)
    if shape == "CIRCULAR" and len(center := numbers(dataset, "CenterOfCircularShutter")) == 2:
        angles = np.linspace(0, 2 * np.pi, 180)
        return center + integer(dataset, "RadiusOfCircularShutter") * np.c_[np.sin(angles), np.cos(angles)]
    vertices = numbers(dataset, "VerticesOfThePolygonalShutter") if shape == "POLYGONAL" else []
    return np.array(vertices[: len(vertices) // 2 * 2], float).reshape(-1, 2)
