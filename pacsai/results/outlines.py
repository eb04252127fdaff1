"""The lungs' contours, in a form that fits the picture, the source and the captures alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pacsai.findings import Side

Points = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Outline:
    side: Side
    #: A closed polygon of (x, y), as fractions of the picture's width and height.
    fractions: Points

    def on(self, rows: int, columns: int) -> Points:
        """In DICOM's convention, where (0, 0) is the first pixel's outer corner."""
        return self.fractions * (columns, rows)


def trace(lungs: NDArray[np.uint8]) -> list[Outline]:
    """Each lung's pieces, the largest first."""
    outlines = []
    for side in Side:
        contours, _ = cv2.findContours(
            (lungs == side.value).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        for contour in sorted(contours, key=cv2.contourArea, reverse=True):
            corners = cv2.approxPolyDP(contour, max(0.8, max(lungs.shape) / 700), closed=True)[:, 0]
            if len(corners) >= 3:
                outlines.append(Outline(side, (np.vstack([corners, corners[:1]]) + 0.5) / lungs.shape[::-1]))
    return outlines
