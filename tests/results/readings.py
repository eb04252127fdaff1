"""Readings of the test chest with chosen findings, for the cases that the networks cannot be made to give."""

import cv2
import numpy as np
import pydicom

from pacsai.config.kinds import ResultKind
from pacsai.findings import Call, Finding, Label, LungOpacity, ModelIdentity, Reading, Side, Zone
from pacsai.radiograph.decoding import read_frame
from pacsai.radiograph.display import display
from pacsai.radiograph.header import read_header
from pacsai.results import build
from pacsai.results.subject import Subject
from tests.images import save

MODEL = ModelIdentity("pacsai-chest", "1.0.0", "3fa9c1d27be0" + "5" * 52)
OPACITY = {
    Side.RIGHT: LungOpacity(0.31, {Zone.UPPER: 0.0, Zone.MIDDLE: 0.28, Zone.LOWER: 0.62}),
    Side.LEFT: LungOpacity(0.08, {Zone.UPPER: 0.0, Zone.MIDDLE: 0.04, Zone.LOWER: 0.19}),
}


def finding(probability):
    if probability is None:
        return Finding(None, None, None, Call.UNDETERMINED)
    call = Call.PRESENT if probability >= 0.6 else Call.ABSENT if probability < 0.3 else Call.UNDETERMINED
    return Finding(probability, 0.6, 0.3, call)


def findings(pneumonia=0.91, covid19=0.12):
    return dict(zip(Label, map(finding, (pneumonia, covid19, 1 - (pneumonia or covid19))), strict=True))


def reading(shape, pneumonia=0.91, covid19=0.12, turns=0, sides_known=True, opacity=None, corrections=()):
    rows, columns = shape[::-1] if turns % 2 else shape
    y, x = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    lungs = np.zeros((rows, columns), np.uint8)
    for side, centre in ((Side.RIGHT, 0.28), (Side.LEFT, 0.72)):
        lungs[np.hypot((x - centre) / 0.17, (y - 0.42) / 0.32) < 1] = side
    heat = (
        255
        * (pneumonia or covid19) ** 0.3
        * np.exp(-((np.hypot(x - 0.27, y - 0.56) / 0.16) ** 2))
        * (lungs > 0)
    )
    lungs, heat = (np.ascontiguousarray(np.rot90(each, turns)) for each in (lungs, cv2.convertScaleAbs(heat)))
    return Reading(
        findings(pneumonia, covid19), {}, lungs, sides_known, heat, opacity, corrections, 0.0, MODEL
    )


def subject(dataset, folder, refusal=None, kinds=tuple(ResultKind), **choices):
    path = save(dataset, folder / "source.dcm")
    header = read_header(path)
    shown = display(header, read_frame(path, header))
    verdict = refusal or reading(shown.picture.shape, **choices)
    return Subject(header, MODEL, verdict, shown, build.kinds_to_make(kinds, verdict, shown))


def results(dataset, folder, **choices):
    """Paths, by kind."""
    of = subject(dataset, folder, **choices)
    paths = {}
    for kind in of.instances:
        result = build.make(kind, of)
        paths[kind] = folder / result.filename
        paths[kind].write_bytes(result.data)
    return paths


def result(kind, dataset, folder, **choices):
    return pydicom.dcmread(results(dataset, folder, kinds=[kind], **choices)[kind])
