"""The heatmap and the extent of opacity, both from the classifiers' own forward pass."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from pacsai.findings import LungOpacity, Zone
from pacsai.inference.ensemble import Opinion
from pacsai.inference.geometry import Grey, resize

#: The maps are coarse, so they are combined on a small grid over the lung crop.
GRID = 80
#: About half a cell of the finest map, on that grid.
SMOOTHING = 3

Map = NDArray[np.float32]


def opacity_map(opinions: Sequence[Opinion]) -> Map | None:
    """The probability that each place is opaque, if any member has learnt that."""
    logits = [_on_grid(opinion.outputs["opacity"]) for opinion in opinions if "opacity" in opinion.outputs]
    return np.asarray((1 + np.tanh(np.mean(logits, axis=0) / 2)) / 2) if logits else None


def heatmap(opinions: Sequence[Opinion], opacity: Map | None, probability: float) -> Grey:
    """Class activation and attention over the lung crop, held to where opacity is seen.

    The peak equals the probability. Scaled to its own peak alone, a negative picture would glow too.
    """
    inside = resize(opinions[0].crop.lungs, GRID, GRID) > 127
    maps = [_to_peak(_on_grid(opinion.outputs["evidence"]), inside) for opinion in opinions]
    evidence: Map = np.mean(maps, axis=0)
    if opacity is not None:
        evidence = np.sqrt(evidence) * opacity
    # The networks' cells are coarser than the lungs' edge, and one that is mostly outside would pin the peak there.
    evidence = np.asarray(cv2.GaussianBlur(evidence * inside, (0, 0), SMOOTHING))
    return np.rint(_to_peak(evidence, inside) * (255 * probability)).astype(np.uint8)


def extent(opaque: NDArray[np.bool_], lung: NDArray[np.bool_]) -> LungOpacity:
    """Both arrays are upright. Zones are thirds of this lung's height."""
    area, affected = lung.sum(axis=1), (lung & opaque).sum(axis=1)
    thirds = np.array_split(np.flatnonzero(area), len(Zone))
    zones = {
        zone: float(affected[rows].sum() / max(area[rows].sum(), 1))
        for zone, rows in zip(Zone, thirds, strict=True)
    }
    return LungOpacity(float(affected.sum() / max(area.sum(), 1)), zones)


def _on_grid(output: Map) -> Map:
    return np.asarray(cv2.resize(output[0], (GRID, GRID), interpolation=cv2.INTER_CUBIC), np.float32)


def _to_peak(values: Map, inside: NDArray[np.bool_]) -> Map:
    return np.asarray(np.clip(values / values.max(where=inside, initial=1e-9), 0, 1))
