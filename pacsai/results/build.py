"""The table of result kinds, and the making of one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from pacsai.config.kinds import ResultKind, is_wanted
from pacsai.errors import Refusal
from pacsai.findings import Reading
from pacsai.radiograph.display import Display
from pacsai.radiograph.syntaxes import RESULT_CLASSES
from pacsai.results import captures
from pacsai.results.encoded import Elements, ResultObject, pack, part10, unsigned_short
from pacsai.results.presentation import presentation_state
from pacsai.results.report import report
from pacsai.results.segmentation import segmentation
from pacsai.results.subject import Subject

#: Results sort after the acquired series, so that a viewer opens on the radiograph.
FIRST_SERIES_NUMBER = 9001


@dataclass(frozen=True)
class Form:
    filename: str
    modality: str
    title: str
    fill: Callable[[Subject], Elements]


def _capture_of(draw: Callable[[Subject], captures.Rgb]) -> Callable[[Subject], Elements]:
    return lambda subject: captures.capture(subject, draw(subject))


def _pdf(subject: Subject) -> Elements:
    # ReportLab is slow to import, and few sites ask for a PDF.
    from pacsai.results.document import document

    return document(subject)


FORMS = {
    ResultKind.HEATMAP: Form("heatmap.dcm", "OT", "AI heatmap", _capture_of(captures.draw_heatmap)),
    ResultKind.LUNGS: Form("lungs.dcm", "OT", "AI lung outline", _capture_of(captures.draw_lungs)),
    ResultKind.NOTICE: Form("notice.dcm", "OT", "AI notice", _capture_of(captures.draw_notice)),
    ResultKind.SR: Form("report.dcm", "SR", "AI report", report),
    ResultKind.SEG: Form("segmentation.dcm", "SEG", "AI lung segmentation", segmentation),
    ResultKind.GSPS: Form("presentation.dcm", "PR", "AI lung contours", presentation_state),
    ResultKind.SR_3D: Form("report-3d.dcm", "SR", "AI report (3D SR)", report),
    ResultKind.PDF: Form("report-pdf.dcm", "DOC", "AI report (PDF)", _pdf),
}
FOR_A_REFUSAL = {ResultKind.SR, ResultKind.SR_3D, ResultKind.PDF, ResultKind.NOTICE}


def kinds_to_make(
    wanted: Collection[ResultKind], verdict: Reading | Refusal, display: Display | None
) -> list[ResultKind]:
    if isinstance(verdict, Refusal):
        possible = FOR_A_REFUSAL if verdict.reported else set()
    else:
        possible = set(ResultKind) - {ResultKind.NOTICE}
        if not (display and display.tone):
            # A grey-scale presentation state may not refer to an image stored in colour.
            possible.remove(ResultKind.GSPS)
    return [kind for kind in ResultKind if kind in possible and is_wanted(kind, wanted)]


def make(kind: ResultKind, subject: Subject) -> ResultObject:
    form, instance, sop_class = FORMS[kind], subject.instances[kind], str(RESULT_CLASSES[kind])
    description = form.title + (": NOT ANALYSED" if isinstance(subject.verdict, Refusal) else "")
    series_number = FIRST_SERIES_NUMBER + list(FORMS).index(kind)
    elements = form.fill(subject) | subject.common
    elements |= pack(
        SOPClassUID=sop_class,
        SOPInstanceUID=instance.sop_instance_uid,
        SeriesInstanceUID=instance.series_uid,
        SeriesNumber=series_number,
        SeriesDescription=description,
        Modality=form.modality,
    )
    return ResultObject(
        kind=kind,
        sop_class_uid=sop_class,
        sop_instance_uid=instance.sop_instance_uid,
        series_uid=instance.series_uid,
        study_uid=subject.study_uid,
        modality=form.modality,
        series_description=description,
        series_number=series_number,
        rows=unsigned_short(elements, "Rows"),
        columns=unsigned_short(elements, "Columns"),
        filename=form.filename,
        data=part10(elements, sop_class, instance.sop_instance_uid),
    )
