"""The kinds of DICOM object that the node makes."""

from collections.abc import Collection
from enum import StrEnum


class ResultKind(StrEnum):
    SR = "sr"
    SEG = "seg"
    LUNGS = "lungs"
    HEATMAP = "heatmap"
    GSPS = "gsps"
    SR_3D = "sr3d"
    PDF = "pdf"
    #: The capture that says "not analysed", in place of the other two.
    NOTICE = "notice"


DEFAULT_KINDS = frozenset({ResultKind.SR, ResultKind.SEG, ResultKind.LUNGS, ResultKind.HEATMAP})


def is_wanted(kind: ResultKind, wanted: Collection[ResultKind]) -> bool:
    """Whoever waits for a capture is also told when there will be none."""
    if kind is ResultKind.NOTICE and (ResultKind.LUNGS in wanted or ResultKind.HEATMAP in wanted):
        return True
    return kind in wanted
