"""The colours of a result, as RGB. Warm ones are kept for findings, and nothing is green for "all clear"."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from pacsai.findings import Call, Side

Colour = tuple[int, int, int]

BACKGROUND = (20, 24, 30)
RAISED = (44, 52, 63)
MUTED = (158, 168, 181)
TEXT = (238, 241, 245)
NOT_ANALYSED = (190, 165, 255)
LUNG_COLOURS = {Side.RIGHT: (64, 208, 240), Side.LEFT: (140, 150, 255)}
CALL_COLOURS = {
    Call.PRESENT: (255, 138, 76),
    Call.UNDETERMINED: (236, 204, 104),
    Call.ABSENT: (190, 202, 218),
}

#: RGBA at even steps from no evidence to the strongest. The anatomy stays visible under all of it.
HEAT_STOPS = {
    Call.PRESENT: [
        (250, 220, 60, 0),
        (250, 220, 60, 12),
        (252, 190, 40, 80),
        (250, 120, 30, 112),
        (230, 40, 30, 128),
    ],
    Call.UNDETERMINED: [
        (240, 220, 130, 0),
        (240, 220, 130, 10),
        (240, 210, 90, 70),
        (240, 190, 40, 100),
        (235, 170, 0, 120),
    ],
    Call.ABSENT: [
        (90, 150, 220, 0),
        (90, 150, 220, 8),
        (90, 150, 220, 50),
        (70, 130, 220, 76),
        (50, 110, 220, 96),
    ],
}


@cache
def heat_table(call: Call) -> NDArray[np.uint8]:
    """RGBA for each of the heatmap's 256 levels."""
    stops = np.array(HEAT_STOPS[call])
    levels = np.linspace(0, 255, len(stops))
    return np.stack([np.interp(np.arange(256), levels, channel) for channel in stops.T], axis=1).astype(
        np.uint8
    )


def heat_overlay(heatmap: NDArray[np.uint8], call: Call) -> NDArray[np.uint8]:
    """RGBA. `call` is `wording.overall_call`."""
    return heat_table(call).take(heatmap, axis=0)
