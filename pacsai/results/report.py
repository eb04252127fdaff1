"""The TID 1500 measurement report, as Comprehensive SR or Comprehensive 3D SR."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from highdicom import sr
from pydicom.uid import SegmentationStorage

from pacsai.config.kinds import ResultKind
from pacsai.errors import Refusal, Status
from pacsai.findings import Call, Label, ModelIdentity, Side
from pacsai.radiograph.header import MANUFACTURER
from pacsai.results import codes, content, wording
from pacsai.results.codes import DCM, SCT
from pacsai.results.content import CONTEXT, MODIFIER, container, holding
from pacsai.results.encoded import Elements, pack, sequence
from pacsai.results.subject import BLANK_INSTANCE, Subject, blank_source, new_uid


def report(subject: Subject) -> Elements:
    """The two SR classes allow the same content and have the same modules."""
    library = content.image(DCM.SourceImageForImageProcessingOperation, subject.source_reference)
    children = [
        *_context(subject.model),
        holding(container(DCM.ImageLibrary), holding(container(DCM.ImageLibraryGroup), library)),
    ]
    series = [subject.source_series("ReferencedSOPSequence")]
    if isinstance(subject.verdict, Refusal):
        summary = _refusal(subject.verdict)
    else:
        groups = [*(_finding(subject, label) for label in Label), *_lungs(subject)]
        if seg := subject.instances.get(ResultKind.SEG):
            reference = pack(
                ReferencedSOPClassUID=SegmentationStorage, ReferencedSOPInstanceUID=seg.sop_instance_uid
            )
            groups += [_segment(subject, side, reference) for side in Side]
            series.append(
                pack(SeriesInstanceUID=seg.series_uid) | sequence("ReferencedSOPSequence", reference)
            )
        children.append(holding(container(DCM.ImagingMeasurements), *_algorithm(subject.model), *groups))
        summary = _impression(subject)
    disclaimer = content.text(DCM.Comment, f"{wording.DISCLAIMER}. {wording.RESEARCH_ONLY}.")
    children.append(
        holding(container(codes.QUALITATIVE_EVALUATIONS), *_algorithm(subject.model), *summary, disclaimer)
    )
    evidence = pack(StudyInstanceUID=subject.study_uid) | sequence("ReferencedSeriesSequence", *series)
    return (
        holding(blank_report(), *children)
        | sequence("CurrentRequestedProcedureEvidenceSequence", evidence)
        | subject.content_time
    )


@cache
def blank_report() -> Elements:
    root = sr.ContainerContentItem(DCM.ImagingMeasurementReport, False, "1500")
    root.ContentSequence = sr.ContentSequence([sr.TextContentItem(DCM.Comment, "-", content.CONTAINS)])
    document = sr.ComprehensiveSR(
        [blank_source()], root, is_complete=True, is_final=False, record_evidence=False, **BLANK_INSTANCE
    )
    scheme = pack(
        CodingSchemeDesignator=codes.PRIVATE_SCHEME, CodingSchemeResponsibleOrganization=MANUFACTURER
    )
    return pack(document) | sequence("CodingSchemeIdentificationSequence", scheme)


@cache
def _context(model: ModelIdentity) -> tuple[Elements, ...]:
    return (
        content.code(DCM.LanguageOfContentItemAndDescendants, codes.ENGLISH, MODIFIER),
        content.code(DCM.ObserverType, DCM.Device, CONTEXT),
        content.uid(DCM.DeviceObserverUID, codes.device_uid(model)),
        content.text(DCM.DeviceObserverName, wording.model_line(model), CONTEXT),
        content.text(DCM.DeviceObserverManufacturer, MANUFACTURER, CONTEXT),
        content.code(DCM.ProcedureReported, codes.CHEST_RADIOGRAPH, MODIFIER),
    )


def _algorithm(model: ModelIdentity) -> list[Elements]:
    return [
        content.text(DCM.AlgorithmName, model.name, MODIFIER),
        content.text(DCM.AlgorithmVersion, model.version, MODIFIER),
        content.text(DCM.AlgorithmParameters, f"bundle sha256:{model.digest}", MODIFIER),
    ]


def _refusal(refusal: Refusal) -> list[Elements]:
    outcome = DCM.Failed if refusal.status is Status.FAILED else DCM.NotAttempted
    return [
        content.code(DCM.SummaryOfAnalyses, outcome),
        content.text(DCM.Impression, wording.not_analysed(refusal.message)),
    ]


def _impression(subject: Subject) -> list[Elements]:
    reading = subject.reading
    return [
        content.code(DCM.SummaryOfAnalyses, DCM.Succeeded),
        content.text(DCM.Impression, wording.headline(reading.findings)),
        *(
            content.text(DCM.Comment, note)
            for note in wording.notes(reading.corrections, reading.sides_known)
        ),
    ]


def _group(template: str, name: str, *items: Elements) -> Elements:
    tracking = (
        content.text(DCM.TrackingIdentifier, name, CONTEXT),
        content.uid(DCM.TrackingUniqueIdentifier, new_uid()),
    )
    return holding(container(DCM.MeasurementGroup, template), *tracking, *items)


def _finding(subject: Subject, label: Label) -> Elements:
    """A planar group on the lungs' box, because viewers list only numbers that have coordinates."""
    finding = subject.reading.findings[label]
    corners = np.vstack([each.on(subject.header.rows, subject.header.columns) for each in subject.outlines])
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    box = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
    # A viewer that shows only the Finding would otherwise label a negative image "Pneumonia".
    named = finding.call is Call.PRESENT and label in wording.SHOWN
    numbers = {
        DCM.Probability: finding.probability,
        codes.PRESENT_FROM: finding.threshold,
        codes.ABSENT_BELOW: finding.absent_below,
    }
    return _group(
        "1410",
        f"{wording.NAMES[label]}: {wording.call_text(finding)}",
        *([content.code(DCM.Finding, codes.FINDINGS[label])] if named else []),
        content.region(box, subject.frame_reference),
        content.code(SCT.FindingSite, SCT.Lung, MODIFIER),
        *(
            content.number(name, value, codes.NO_UNITS)
            for name, value in numbers.items()
            if value is not None
        ),
        content.code(
            codes.FINDINGS[label], codes.CALLS[finding.call] if finding.assessed else DCM.NotAttempted
        ),
    )


def _site(subject: Subject, side: Side, place: codes.Code = SCT.Lung) -> Elements:
    laterality = (
        [content.code(SCT.Laterality, codes.SIDES[side], MODIFIER)] if subject.reading.sides_known else []
    )
    return holding(content.code(SCT.FindingSite, place, MODIFIER), *laterality)


def _lungs(subject: Subject) -> Iterator[Elements]:
    reading = subject.reading
    largest = {outline.side: outline for outline in reversed(subject.outlines)}
    for side, outline in sorted(largest.items()):
        shares = []
        if opacity := (reading.opacity or {}).get(side):
            shares.append(_share(opacity.whole))
            shares += [
                holding(_share(share), _site(subject, side, codes.ZONES[zone]))
                for zone, share in opacity.zones.items()
            ]
        polygon = outline.on(subject.header.rows, subject.header.columns)
        name = wording.lung_name(side, reading.sides_known)
        yield _group(
            "1410", name, content.region(polygon, subject.frame_reference), _site(subject, side), *shares
        )


def _share(share: float) -> Elements:
    return content.number(codes.OPAQUE_AREA, round(100 * share), codes.PERCENT)


def _segment(subject: Subject, side: Side, segmentation: Elements) -> Elements:
    return _group(
        "1411",
        f"{wording.lung_name(side, subject.reading.sides_known)} segment",
        content.image(DCM.ReferencedSegment, segmentation | pack(ReferencedSegmentNumber=side.value)),
        content.image(DCM.SourceImageForSegmentation, subject.frame_reference),
        _site(subject, side),
    )
