"""SR content items. highdicom builds each kind of item once, and the value is filled in."""

from functools import cache, lru_cache

import numpy as np
from highdicom import sr
from pydicom.sr.coding import Code

from pacsai.results import codes
from pacsai.results.encoded import Elements, pack, sequence
from pacsai.results.outlines import Points

CONTAINS, MODIFIER, CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"


def holding(item: Elements, *children: Elements) -> Elements:
    return item | sequence("ContentSequence", *children) if children else item


@cache
def container(name: Code, template: str | None = None, relationship: str | None = CONTAINS) -> Elements:
    return pack(sr.ContainerContentItem(name, False, template, relationship))


@cache
def code(name: Code, value: Code, relationship: str = CONTAINS) -> Elements:
    return pack(sr.CodeContentItem(name, value, relationship))


@lru_cache(maxsize=256)
def text(name: Code, value: str, relationship: str = CONTAINS) -> Elements:
    return pack(sr.TextContentItem(name, value, relationship))


def uid(name: Code, value: str) -> Elements:
    return _blank_uid(name) | pack(UID=value)


def number(name: Code, value: float, unit: Code) -> Elements:
    item, units = _blank_number(name, unit)
    return item | sequence("MeasuredValueSequence", units | pack(NumericValue=f"{value:.6g}"))


def image(name: Code, reference: Elements, relationship: str = CONTAINS) -> Elements:
    return _blank_image(name, relationship) | sequence("ReferencedSOPSequence", reference)


def region(polygon: Points, on_image: Elements) -> Elements:
    source = image(codes.DCM.SourceImageForImageProcessingOperation, on_image, "SELECTED FROM")
    return holding(_blank_region() | pack(GraphicData=polygon.ravel().tolist()), source)


@cache
def _blank_uid(name: Code) -> Elements:
    return pack(sr.UIDRefContentItem(name, "2.25.0", CONTEXT))


@cache
def _blank_number(name: Code, unit: Code) -> tuple[Elements, Elements]:
    item = sr.NumContentItem(name, 0, unit, relationship_type=CONTAINS)
    return pack(item), pack(MeasurementUnitsCodeSequence=codes.concept(unit))


@cache
def _blank_image(name: Code, relationship: str) -> Elements:
    return pack(sr.ImageContentItem(name, "2.25.0", "2.25.0", relationship_type=relationship))


@cache
def _blank_region() -> Elements:
    return pack(
        sr.ScoordContentItem(codes.DCM.ImageRegion, "POLYLINE", np.eye(2), relationship_type=CONTAINS)
    )
