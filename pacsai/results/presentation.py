"""A grey-scale presentation state that draws the lungs on the source itself.

A viewer applies the state's grey-scale pipeline in place of the image's, so the source's is restated.
"""

from functools import cache

import highdicom as hd
import numpy as np
from pydicom import DataElement

from pacsai.findings import Side
from pacsai.radiograph.decoding import Layout
from pacsai.radiograph.tone import Rescale, Tone, Window
from pacsai.results import wording
from pacsai.results.encoded import Elements, bulk, pack, sequence
from pacsai.results.palette import LUNG_COLOURS, TEXT
from pacsai.results.subject import BLANK_INSTANCE, Subject, blank_source

LAYERS = {Side.RIGHT: "LUNG_1", Side.LEFT: "LUNG_2"}
TEXT_LAYER = "FINDINGS"
LINE_HEIGHT = 0.028


def presentation_state(subject: Subject) -> Elements:
    assert subject.display and subject.display.tone
    header = subject.header
    blank, area = _blank(subject.reading.sides_known)
    date, time, _ = subject.made_at
    contours = (
        pack(GraphicLayer=LAYERS[outline.side])
        | sequence(
            "GraphicObjectSequence",
            pack(hd.pr.GraphicObject("POLYLINE", outline.on(header.rows, header.columns), "PIXEL")),
        )
        for outline in subject.outlines
    )
    return (
        blank
        | pack(PresentationCreationDate=date, PresentationCreationTime=time)
        | sequence("ReferencedSeriesSequence", subject.source_series("ReferencedImageSequence"))
        | sequence(
            "DisplayedAreaSelectionSequence",
            area | pack(DisplayedAreaBottomRightHandCorner=[header.columns, header.rows]),
        )
        | sequence("GraphicAnnotationSequence", *contours, _text(subject))
        | _grey_scale(subject.display.tone, Layout(header))
    )


def _text(subject: Subject) -> Elements:
    """At the bottom left of the displayed area, under the lungs."""
    reading = subject.reading
    lines = [wording.headline(reading.findings), f"{wording.DISCLAIMER}: {wording.model_line(subject.model)}"]
    tops = 0.99 - LINE_HEIGHT * np.arange(len(lines), 0, -1)
    objects = (
        pack(
            hd.pr.TextObject(
                line, "DISPLAY", bounding_box=(0.01, top, 0.99, top + LINE_HEIGHT), text_justification="LEFT"
            )
        )
        for line, top in zip(lines, tops.tolist(), strict=True)
    )
    return pack(GraphicLayer=TEXT_LAYER) | sequence("TextObjectSequence", *objects)


def _grey_scale(tone: Tone, layout: Layout) -> Elements:
    elements = pack(PresentationLUTShape="INVERSE" if tone.inverted else "IDENTITY")
    if isinstance(tone.modality, Rescale) and isinstance(tone.voi, Window):
        slope, intercept = f"{tone.modality.slope:.9g}", f"{tone.modality.intercept:.9g}"
        elements |= pack(RescaleSlope=slope, RescaleIntercept=intercept, RescaleType="US")
        voi = pack(WindowCenter=f"{tone.voi.center:.9g}", WindowWidth=f"{max(tone.voi.width, 1):.9g}")
        # Many viewers do not know LINEAR_EXACT, which is within half a step of the default.
        voi |= pack(VOILUTFunction="SIGMOID") if tone.voi.function == "SIGMOID" else {}
    else:
        # One full-range table for both steps, since the source's own may be mislabelled.
        lowest, highest = layout.range
        entries = np.rint(65535 * tone.to_unit(np.arange(lowest, highest + 1))).astype("<u2")
        descriptor = DataElement(
            "LUTDescriptor", "SS" if layout.signed else "US", [len(entries) % 65536, lowest, 16]
        )
        voi = sequence("VOILUTSequence", pack([descriptor]) | bulk("LUTData", "OW", entries))
    return elements | sequence("SoftcopyVOILUTSequence", voi)


@cache
def _blank(sides_known: bool) -> tuple[Elements, Elements]:
    layers = [(LAYERS[side], wording.lung_name(side, sides_known), LUNG_COLOURS[side]) for side in Side]
    blank = hd.pr.GrayscaleSoftcopyPresentationState(
        [blank_source()],
        content_label="AI_LUNGS",
        content_description=wording.DISCLAIMER,
        graphic_layers=[
            hd.pr.GraphicLayer(name, order, description, hd.color.CIELabColor.from_rgb(*colour))
            for order, (name, description, colour) in enumerate([*layers, (TEXT_LAYER, "Findings", TEXT)], 1)
        ],
        **BLANK_INSTANCE,
    )
    return pack(blank, BodyPartExamined="CHEST"), pack(blank.DisplayedAreaSelectionSequence[0])
