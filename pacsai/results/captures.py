"""Secondary captures: lung outline, heatmap and "not analysed". No text is drawn over the radiograph."""

from functools import cache, lru_cache

import cv2
import highdicom as hd
import numpy as np
from numpy.typing import NDArray

from pacsai.findings import Call, Correction, Side
from pacsai.results import palette, panel, wording
from pacsai.results.canvas import Rgb, write
from pacsai.results.encoded import Elements, bulk, pack
from pacsai.results.subject import BLANK_INSTANCE, Subject

#: Room around the radiograph for the side letters, so that they never hide a lead marker.
MARGIN = 32
LONGEST_SIDE = panel.HEIGHT - 2 * MARGIN
BLACK = (0, 0, 0)
#: OpenCV takes sub-pixel positions as integers with this many binary places.
PLACES = 4


def draw_lungs(subject: Subject) -> Rgb:
    canvas, picture, text = _findings_page(subject)
    _draw_outlines(picture, subject, thickness=2)
    panel.add_lung_legend(text, subject.reading.sides_known)
    return canvas


def draw_heatmap(subject: Subject) -> Rgb:
    # Dimmed a little, so that colour still shows on a bright consolidation.
    canvas, picture, text = _findings_page(subject, brightness=0.85)
    call = wording.overall_call(subject.reading.findings)
    heat = np.asarray(cv2.resize(subject.reading.heatmap, picture.shape[1::-1]), np.uint8)
    x, y, width, height = cv2.boundingRect(heat)
    if width:
        _blend(picture[y : y + height, x : x + width], heat[y : y + height, x : x + width], call)
    _draw_outlines(picture, subject, thickness=1)
    scale = np.full((1, panel.SPAN, 3), 110, np.uint8)
    _blend(scale, np.linspace(0, 255, panel.SPAN).astype(np.uint8)[None], call)
    panel.add_heat_legend(text, scale, call)
    return canvas


def draw_notice(subject: Subject) -> Rgb:
    """Shows the radiograph, dimmed, where there is one, so that a reader knows which image is meant."""
    text = panel.notice_panel(subject.model, str(subject.verdict))
    if subject.display:
        return _page(subject.display.picture // 2, text)[0]
    canvas, picture, _ = _page(np.zeros((5, 4), np.uint8), text)
    write(
        picture,
        picture.shape[1] // 2,
        len(picture) // 2 - 20,
        wording.NOT_ANALYSED,
        32,
        palette.MUTED,
        "centre",
        background=BLACK,
    )
    return canvas


def capture(subject: Subject, pixels: Rgb) -> Elements:
    date, time, _ = subject.made_at
    return (
        _blank()
        | subject.derived_image
        | subject.content_time
        | pack(
            Rows=len(pixels),
            Columns=pixels.shape[1],
            DateOfSecondaryCapture=date,
            TimeOfSecondaryCapture=time,
        )
        | bulk("PixelData", "OB", pixels)
    )


def _page(grey: NDArray[np.uint8], text: Rgb) -> tuple[Rgb, Rgb, Rgb]:
    """The canvas, and views of the radiograph and the panel on it."""
    rows, columns = (max(1, round(side * LONGEST_SIDE / max(grey.shape))) for side in grey.shape)
    # An even width spares the viewers that mishandle odd row lengths.
    canvas = np.zeros((panel.HEIGHT, columns + columns % 2 + 2 * MARGIN + panel.WIDTH, 3), np.uint8)
    top = (panel.HEIGHT - rows) // 2
    picture, beside = canvas[top : top + rows, MARGIN : MARGIN + columns], canvas[:, -panel.WIDTH :]
    method = cv2.INTER_CUBIC if rows > 1.2 * len(grey) else cv2.INTER_LINEAR
    picture[:] = cv2.cvtColor(cv2.resize(grey, (columns, rows), interpolation=method), cv2.COLOR_GRAY2RGB)
    beside[:] = text
    return canvas, picture, beside


def _findings_page(subject: Subject, brightness: float = 1.0) -> tuple[Rgb, Rgb, Rgb]:
    assert subject.display
    inverted = Correction.INVERTED in subject.reading.corrections
    grey = 255 - subject.display.picture if inverted else subject.display.picture
    canvas, picture, text = _page(
        np.asarray(cv2.convertScaleAbs(grey, alpha=brightness), np.uint8), _findings_panel(subject.reading)
    )
    if subject.reading.sides_known:
        _mark_sides(canvas, picture.shape, subject)
    return canvas, picture, text


# Both captures of an image carry the same panel.
_findings_panel = lru_cache(maxsize=1)(panel.findings_panel)


def _mark_sides(canvas: Rgb, shape: tuple[int, ...], subject: Subject) -> None:
    """R and L in the margin that each lung is nearest to, however the source is turned."""
    centres = {each.side: each.on(*shape[:2]).mean(axis=0) for each in reversed(subject.outlines)}
    if len(centres) < len(Side):
        return
    across = int(np.abs(centres[Side.LEFT] - centres[Side.RIGHT]).argmax())
    middle = (centres[Side.LEFT] + centres[Side.RIGHT]) / 2
    for side, centre in centres.items():
        spot = middle.copy()
        spot[across] = -MARGIN / 2 if centre[across] < middle[across] else shape[1 - across] + MARGIN / 2
        x, y = round(spot[0]) + MARGIN, round(spot[1]) + (panel.HEIGHT - shape[0]) // 2 - 15
        write(canvas, x, y, side.name[0], 23, palette.LUNG_COLOURS[side], "centre", True, BLACK)


def _draw_outlines(picture: Rgb, subject: Subject, thickness: int) -> None:
    for outline in subject.outlines:
        points = np.rint((outline.on(*picture.shape[:2]) - 0.5) * 2**PLACES).astype(np.int32)
        cv2.polylines(
            picture, [points], True, palette.LUNG_COLOURS[outline.side], thickness, cv2.LINE_AA, PLACES
        )


def _blend(picture: Rgb, heat: NDArray[np.uint8], call: Call) -> None:
    rgba = palette.heat_table(call)[:, None].astype(np.float32)
    tint, clearness = rgba[..., :3] * rgba[..., 3:] / 255, 255 - rgba[..., 3]
    levels = cv2.cvtColor(heat, cv2.COLOR_GRAY2RGB)
    shown = cv2.multiply(picture, cv2.LUT(levels, clearness.astype(np.uint8)), scale=1 / 255)
    picture[:] = cv2.add(shown, cv2.LUT(levels, tint.astype(np.uint8)))


@cache
def _blank() -> Elements:
    blank = hd.sc.SCImage(
        np.zeros((2, 2, 3), np.uint8),
        hd.PhotometricInterpretationValues.RGB,
        bits_allocated=8,
        coordinate_system=hd.CoordinateSystemNames.PATIENT,
        study_instance_uid="2.25.0",
        patient_orientation=("L", "F"),
        **BLANK_INSTANCE,
    )
    del blank.PixelData
    return pack(blank, BodyPartExamined="CHEST", ConversionType="WSD", ImageComments=wording.DISCLAIMER)
