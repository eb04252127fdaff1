"""Crops, turns and their inverses, so that masks and heatmaps land on the source's pixels."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Plane = NDArray[Any]


def resize(plane: Plane, width: int, height: int) -> Plane:
    """Average when shrinking, so that fine detail does not alias; interpolate when growing."""
    while plane.shape[1] >= 2 * width and plane.shape[0] >= 2 * height and plane.size > 400_000:
        # Halving has a fast path that other ratios lack.
        plane = cv2.resize(plane, (plane.shape[1] // 2, plane.shape[0] // 2), interpolation=cv2.INTER_AREA)
    shrinking = width * height < plane.size
    return cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def scaled_to(picture: Grey, longest_side: int) -> Grey:
    scale = longest_side / max(picture.shape)
    if scale == 1:
        return picture
    height, width = (max(1, round(side * scale)) for side in picture.shape)
    return resize(picture, width, height)


@dataclass(frozen=True)
class Box:
    """A region as fractions of a picture's width and height, so it fits that picture at any size."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    @classmethod
    def around(cls, mask: Plane) -> Self:
        x, y, width, height = cv2.boundingRect((mask > 0).view(np.uint8))
        rows, columns = mask.shape
        return cls(x / columns, y / rows, (x + width) / columns, (y + height) / rows)

    @classmethod
    def around_most(cls, mask: Grey, left_out: float) -> Self:
        """Leaves out that share of the area on each side, so that one more pixel cannot make an edge jump."""

        def span(axis: int) -> list[float]:
            area = np.cumsum(np.r_[0, mask.sum(axis, np.int32)])
            shares = np.array([left_out, 1 - left_out])
            return list(np.interp(shares * area[-1], area, np.linspace(0, 1, len(area))).tolist())

        (left, right), (top, bottom) = span(0), span(1)
        return cls(left, top, right, bottom)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def grown(self, margin: float) -> Box:
        """Larger on each side by a share of its own size, but still inside the picture."""
        dx, dy = self.width * margin, self.height * margin
        edges = np.clip([self.left - dx, self.top - dy, self.right + dx, self.bottom + dy], 0, 1)
        return Box(*edges.tolist())

    def within(self, outer: Box) -> Box:
        """Reads this box as a part of `outer`, and gives it as a part of the whole picture."""
        return Box(
            outer.left + self.left * outer.width,
            outer.top + self.top * outer.height,
            outer.left + self.right * outer.width,
            outer.top + self.bottom * outer.height,
        )

    def slices(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        def span(start: float, stop: float, length: int) -> slice:
            first = min(max(round(start * length), 0), length - 1)
            return slice(first, min(max(round(stop * length), first + 1), length))

        return span(self.top, self.bottom, shape[0]), span(self.left, self.right, shape[1])

    def snapped(self, shape: tuple[int, ...]) -> Box:
        """The region that `crop` really takes from a picture of this shape."""
        rows, columns = self.slices(shape)
        return Box(
            columns.start / shape[1], rows.start / shape[0], columns.stop / shape[1], rows.stop / shape[0]
        )

    def crop(self, plane: Plane, size: int) -> Plane:
        return resize(plane[self.slices(plane.shape)], size, size)

    def sample(self, plane: Grey, size: int) -> Grey:
        """Like `crop`, but to a fraction of a pixel. It does not average, so it suits only a mild change of scale."""
        rows, columns = plane.shape
        dx, dy = self.width * columns / size, self.height * rows / size
        to_source = np.array(
            [[dx, 0, self.left * columns + (dx - 1) / 2], [0, dy, self.top * rows + (dy - 1) / 2]]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(plane, to_source, (size, size), None, flags, cv2.BORDER_REPLICATE), np.uint8
        )

    def paste(self, crop: Plane, shape: tuple[int, ...]) -> Plane:
        """The inverse of `crop`, with zeros outside the box."""
        whole = np.zeros(shape, crop.dtype)
        region = whole[self.slices(shape)]
        region[:] = resize(crop, region.shape[1], region.shape[0])
        return whole


@dataclass(frozen=True)
class Pose:
    """How a picture differs from the standard view: first mirrored, then turned anticlockwise."""

    quarter_turns: int = 0
    mirrored: bool = False

    def apply(self, plane: Plane) -> Plane:
        return np.ascontiguousarray(np.rot90(plane[:, ::-1] if self.mirrored else plane, self.quarter_turns))

    def undo(self, plane: Plane) -> Plane:
        upright = np.rot90(plane, -self.quarter_turns)
        return np.ascontiguousarray(upright[:, ::-1] if self.mirrored else upright)
