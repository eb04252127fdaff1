"""Text and blocks on an RGB array. Lettering is the slow part, so each piece is drawn once and kept."""

from functools import cache, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pacsai.results import palette
from pacsai.results.palette import Colour

Rgb = NDArray[np.uint8]
Align = Literal["left", "centre", "right"]


def line_height(size: int) -> int:
    return round(size * 1.3)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Pillow's own font, so that results look the same on a machine with none installed.
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def _lettering(text: str, size: int, colour: Colour, background: Colour, bold: bool) -> Rgb:
    # Drawn large and averaged down, because hinting at small sizes spoils the spacing.
    font = _font(3 * size)
    tile = Image.new("L", (int(font.getlength(text)) + 6, 3 * line_height(size)))
    ImageDraw.Draw(tile).text((2, 0), text, 255, font, stroke_width=size / (14 if bold else 60))
    ink = np.asarray(tile.reduce(3))
    return np.linspace(background, colour, 256).round().astype(np.uint8).take(ink, axis=0)


@lru_cache(maxsize=256)
def wrap(text: str, size: int, width: int) -> tuple[str, ...]:
    lines: list[str] = []
    for word in text.split():
        if lines and _font(3 * size).getlength(f"{lines[-1]} {word}") <= 3 * width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return tuple(lines)


def block(canvas: Rgb, x: int, y: int, width: int, height: int, colour: Colour) -> None:
    area = canvas[y : y + height, x : x + width]
    # Whole rows copy many times faster than three bytes at a time.
    area[:] = np.full(area.shape[1:], colour, np.uint8)


def write(
    canvas: Rgb,
    x: int,
    y: int,
    text: str,
    size: int,
    colour: Colour = palette.TEXT,
    align: Align = "left",
    bold: bool = False,
    background: Colour = palette.BACKGROUND,
) -> None:
    """`y` is the top of the line. What does not fit is cut off."""
    tile = _lettering(text, size, colour, background, bold)
    x = max(0, x - {"left": 0, "centre": tile.shape[1] // 2, "right": tile.shape[1]}[align])
    area = canvas[y : y + len(tile), x : x + tile.shape[1]]
    area[:] = tile[: area.shape[0], : area.shape[1]]
