"""The two lungs as a binary SEG on the source's pixel grid."""

from functools import cache

import cv2
import highdicom as hd
import numpy as np
from numpy.typing import NDArray

from pacsai.findings import ModelIdentity, Side
from pacsai.radiograph.values import numbers
from pacsai.results import codes, wording
from pacsai.results.encoded import Elements, bulk, pack, sequence
from pacsai.results.identity import one_value
from pacsai.results.palette import LUNG_COLOURS
from pacsai.results.subject import BLANK_INSTANCE, Subject, blank_source


def segmentation(subject: Subject) -> Elements:
    header = subject.header
    blank, frames, source_item, derivation = _blank(subject.model, subject.reading.sides_known)
    derivation = derivation | sequence("SourceImageSequence", source_item | subject.frame_reference)
    derived = sequence("DerivationImageSequence", derivation)
    shared: Elements = {}
    spacing = numbers(header.dataset, "PixelSpacing")
    if len(spacing) == 2 and min(spacing) > 0:
        shared = sequence("PixelMeasuresSequence", pack(PixelSpacing=[f"{each:.9g}" for each in spacing]))
    return (
        blank
        | subject.derived_image
        | subject.content_time
        | pack(Rows=header.rows, Columns=header.columns)
        | sequence("SharedFunctionalGroupsSequence", shared)
        | sequence("PerFrameFunctionalGroupsSequence", *(frame | derived for frame in frames))
        | bulk("PixelData", "OB", _bits(subject.reading.lungs, header.rows, header.columns))
    )


def _bits(lungs: NDArray[np.uint8], rows: int, columns: int) -> NDArray[np.uint8]:
    """Frames follow each other bit by bit, with no padding between rows or frames."""
    wide = cv2.resize(lungs, (columns, len(lungs)), interpolation=cv2.INTER_NEAREST_EXACT)
    lines = np.vstack([wide == side.value for side in Side])
    nearest = ((np.arange(rows) + 0.5) * len(lungs) / rows).astype(np.intp)
    order = np.concatenate([nearest, nearest + len(lungs)])
    # A multiple of 8 rows ends on a byte, and a few at a time stay in the processor's cache.
    blocks = (lines[order[start : start + 64]] for start in range(0, len(order), 64))
    return np.concatenate([np.packbits(block, axis=None, bitorder="little") for block in blocks])


@cache
def _blank(model: ModelIdentity, sides_known: bool) -> tuple[Elements, list[Elements], Elements, Elements]:
    """The object, and the parts of its per-frame groups that go around the reference to the source."""
    blank = hd.seg.Segmentation(
        [blank_source()],
        np.resize(np.array(list(Side), np.uint8), (1, 8, 8)),
        hd.seg.SegmentationTypeValues.BINARY,
        [_description(model, side, sides_known) for side in Side],
        content_label="LUNGS",
        content_description=wording.DISCLAIMER,
        **BLANK_INSTANCE,
    )
    del blank.PixelData
    frames = blank.PerFrameFunctionalGroupsSequence
    derivation = frames[0].DerivationImageSequence[0]
    return (
        pack(blank),
        [pack(frame) for frame in frames],
        pack(derivation.SourceImageSequence[0]),
        pack(derivation),
    )


def _description(model: ModelIdentity, side: Side, sides_known: bool) -> hd.seg.SegmentDescription:
    description = hd.seg.SegmentDescription(
        side.value,
        wording.lung_name(side, sides_known),
        codes.SCT.AnatomicalStructure,
        codes.SCT.Lung,
        hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        hd.AlgorithmIdentificationSequence(
            one_value(model.name, 64), codes.DCM.ArtificialIntelligence, one_value(model.version, 64)
        ),
        display_color=hd.color.CIELabColor.from_rgb(*LUNG_COLOURS[side]),
    )
    if sides_known:
        lung = description.SegmentedPropertyTypeCodeSequence[0]
        lung.SegmentedPropertyTypeModifierCodeSequence = codes.concept(codes.SIDES[side])
    return description
