"""The lungs and the heatmap as layers for the viewer, in the colours of the captures."""

import io
from pathlib import Path

import numpy as np
from flask import render_template
from PIL import Image

from pacsai.findings import Call
from pacsai.results import palette


def lung_outlines(path: Path, sides_known: bool) -> str:
    """SVG, so that the line stays thin at any zoom."""
    # OpenCV is large, and a listener whose dashboard nobody opens need not load it.
    from pacsai.results.outlines import trace

    with Image.open(path) as mask:
        lungs = np.asarray(mask)
    pieces = [(each.side, (each.fractions * lungs.shape[::-1]).round(1)) for each in trace(lungs)]
    largest = dict(reversed(pieces)) if sides_known else {}
    return render_template(
        "lungs.svg",
        shape=lungs.shape,
        pieces=pieces,
        letters={side: points[points[:, 1].argmin()] for side, points in largest.items()},
        colours=palette.LUNG_COLOURS,
    )


def coloured_heatmap(path: Path, call: Call) -> bytes:
    coloured = io.BytesIO()
    with Image.open(path) as heat:
        heat.putpalette(palette.heat_table(call).tobytes(), "RGBA")
        heat.save(coloured, "PNG", compress_level=1)
    return coloured.getvalue()
