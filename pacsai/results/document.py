"""A one-page report as an encapsulated PDF."""

import io
from xml.sax.saxutils import escape

from PIL import Image
from reportlab import platypus
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm

from pacsai.errors import Refusal
from pacsai.results import captures, codes, wording
from pacsai.results.encoded import Elements, bulk, pack, sequence
from pacsai.results.subject import Subject

TITLE = "Chest radiograph: AI report"
MARGIN = 18 * mm
WIDTH = A4[0] - 2 * MARGIN - 12
HEADING = ParagraphStyle("heading", fontName="Helvetica-Bold", fontSize=17, leading=21, spaceAfter=3)
IMPRESSION = ParagraphStyle("impression", HEADING, fontSize=13, leading=17, spaceBefore=16, spaceAfter=6)
BODY = ParagraphStyle("body", fontName="Helvetica", fontSize=10.5, leading=15)
SMALL = ParagraphStyle("small", BODY, fontSize=9, leading=12, textColor="#555555", spaceAfter=12)


def document(subject: Subject) -> Elements:
    pdf = _render(subject)
    return (
        pack(
            InstanceNumber=1,
            ConversionType="WSD",
            BurnedInAnnotation="YES",
            AcquisitionDateTime="",
            DocumentTitle=TITLE,
            ConceptNameCodeSequence=codes.concept(codes.DCM.ImagingMeasurementReport),
            VerificationFlag="UNVERIFIED",
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocumentLength=len(pdf),
        )
        | subject.content_time
        | sequence("SourceInstanceSequence", subject.source_reference)
        | bulk("EncapsulatedDocument", "OB", pdf)
    )


def _render(subject: Subject) -> bytes:
    header, verdict = subject.header, subject.verdict
    if isinstance(verdict, Refusal):
        lines, pixels = (
            [wording.NOT_ANALYSED, verdict.message, wording.NOT_NEGATIVE],
            captures.draw_notice(subject),
        )
    else:
        lines = wording.report_lines(
            verdict.findings, verdict.opacity, verdict.sides_known, verdict.corrections
        )
        pixels = captures.draw_heatmap(subject)
    details = {
        "Patient": header.patient_name.split("=")[0].replace("^", " "),
        "Patient ID": header.patient_id,
        "Born": _date(header.birth_date),
        "Accession": header.accession,
        "Study date": _date(header.study_date),
    }
    jpeg, pdf = io.BytesIO(), io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=90, subsampling=0)
    story = [
        _paragraph(TITLE, HEADING),
        _paragraph(f"Preliminary and unverified. {wording.DISCLAIMER}. {wording.RESEARCH_ONLY}.", SMALL),
        *(_paragraph(f"{name}: {_printable(value)}", BODY) for name, value in details.items() if value),
        _paragraph(lines[0], IMPRESSION),
        *(_paragraph(line, BODY) for line in lines[1:]),
        platypus.Spacer(0, 14),
        platypus.Image(jpeg, WIDTH, WIDTH * pixels.shape[0] / pixels.shape[1]),
        platypus.Spacer(0, 8),
        _paragraph(f"Model: {wording.model_line(subject.model)}", SMALL),
    ]
    margins = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), MARGIN)
    platypus.SimpleDocTemplate(pdf, pagesize=A4, title=TITLE, author="", **margins).build(story)
    return pdf.getvalue()


def _paragraph(text: str, style: ParagraphStyle) -> platypus.Paragraph:
    # ReportLab reads markup, and a patient's name is not that.
    return platypus.Paragraph(escape(text), style)


def _printable(value: str) -> str:
    """PDF's built-in fonts have Western letters only, and a name with holes in it could pass for another."""
    return value if value.encode("cp1252", "ignore").decode("cp1252") == value else "(see the DICOM header)"


def _date(digits: str) -> str:
    return digits and f"{digits[:4]}-{digits[4:6]}-{digits[6:]}"
