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
        lung = (lungs == side.value).view(np.uint8)
        contours, _ = cv2.findContours(lung, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        for contour in sorted(contours, key=cv2.contourArea, reverse=True):
            # Averaging along the contour takes out the pixels' staircase, which shows on a small source.
            shifted = np.stack([np.roll(contour, step, axis=0) for step in range(-3, 4)])
            smooth = np.asarray(shifted.mean(axis=0), np.float32)
            corners = cv2.approxPolyDP(smooth, max(lungs.shape) / 1000, closed=True)[:, 0]
            if len(corners) >= 3:
                outlines.append(Outline(side, (np.vstack([corners, corners[:1]]) + 0.5) / lungs.shape[::-1]))
    return outlines
