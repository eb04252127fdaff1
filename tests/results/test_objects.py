import subprocess

import cv2
import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.errors import NotForUs, Unreadable, Unsuitable
from pacsai.findings import Correction, Side
from pacsai.radiograph import read_picture
from pacsai.radiograph.header import read_header
from pacsai.results import captures, panel
from pacsai.results.palette import BACKGROUND, LUNG_COLOURS
from tests.images import chest, validation_errors
from tests.peers import program
from tests.radiograph.twins import FORMS, picture
from tests.results.readings import MODEL, OPACITY, reading, result, results, subject

CHILD = Unsuitable("too_young", "The patient is under the minimum age of 18 years.")
EVERYTHING_WRONG = {
    "covid19": 0.7,
    "opacity": OPACITY,
    "sides_known": False,
    "corrections": (Correction.INVERTED, Correction.ROTATED, Correction.MIRRORED),
}
CASES = {
    "present": {"opacity": OPACITY},
    "negative": {"pneumonia": 0.02, "covid19": 0.01},
    "pneumonia not assessed": {"pneumonia": None},
    "sides withheld": EVERYTHING_WRONG,
    "not analysed": {"refusal": CHILD},
}


def groups_of(path):
    groups = hd.sr.srread(path).content.get_planar_roi_measurement_groups()
    return {group.tracking_identifier: group for group in groups}


def texts_of(path):
    return [each.value for each in pydicom.dcmread(path).iterall() if each.keyword == "TextValue"]


@pytest.mark.parametrize("case", CASES)
def test_every_object_is_valid_and_known_as_ours(case, tmp_path):
    source = chest(301, 283, PixelSpacing=[0.14, 0.14])
    paths = results(source, tmp_path, **CASES[case])
    assert len(paths) == (4 if case == "not analysed" else 7)
    for kind, path in paths.items():
        assert validation_errors(path) == [], kind
        assert read_header(path).own_result
        found = {str(each.value) for each in pydicom.dcmread(path).iterall() if each.VR in ("UI", "LO", "UT")}
        assert {source.SOPInstanceUID, source.StudyInstanceUID, MODEL.digest[:12]} <= found
        assert not {"2.25.0", "-"} & found, "a value of the blank form was left in"
    assert len({read_header(path).series_uid for path in paths.values()}) == len(paths)


def test_which_kinds_are_made(tmp_path):
    def kinds(source=None, **choices):
        return set(subject(source or chest(224), tmp_path, **choices).instances)

    assert kinds(kinds=DEFAULT_KINDS) == DEFAULT_KINDS
    assert kinds(kinds=DEFAULT_KINDS, refusal=Unreadable("x", "")) == {ResultKind.SR, ResultKind.NOTICE}
    assert kinds(kinds=[ResultKind.HEATMAP], refusal=CHILD) == {ResultKind.NOTICE}
    assert kinds(refusal=NotForUs("x", "")) == set()
    assert ResultKind.GSPS not in kinds(FORMS["RGB"](picture(224)))


@pytest.mark.parametrize("kind", [ResultKind.SR, ResultKind.SR_3D])
def test_report(kind, tmp_path):
    paths = results(chest(1500, 1200), tmp_path, kinds=[kind, ResultKind.SEG], opacity=OPACITY)
    report, groups = hd.sr.srread(paths[kind]), groups_of(paths[kind])
    assert ("3D" in report.SOPClassUID.name) == (kind is ResultKind.SR_3D)
    assert (report.PreliminaryFlag, report.VerificationFlag) == ("PRELIMINARY", "UNVERIFIED")
    assert f"bundle sha256:{MODEL.digest}" in texts_of(paths[kind])

    pneumonia = groups["Pneumonia pattern: present"]
    assert [each.value for each in pneumonia.get_measurements()] == [0.91, 0.6, 0.3]
    assert [(each.name.value, each.value) for each in pneumonia.get_qualitative_evaluations()] == [
        ("233604007", codes.SCT.Present)
    ]
    box = np.array([(0.11 * 1200, 0.10 * 1500), (0.89 * 1200, 0.74 * 1500)])
    assert pneumonia.roi.value[[0, 2]] == pytest.approx(box, abs=5)
    assert groups["COVID-19 appearance: absent"].finding_type is None

    right = groups["Right lung"]
    assert right.finding_sites[0].laterality == codes.SCT.Right
    assert right.roi.value[:, 0].max() < 600
    assert [each.value for each in right.get_measurements()] == [31, 0, 28, 62]

    seg_uid = read_header(paths[ResultKind.SEG]).sop_instance_uid
    segments = [each.referenced_segment for each in report.content.get_volumetric_roi_measurement_groups()]
    assert [(each.referenced_sop_instance_uid, each.referenced_segment_numbers) for each in segments] == [
        (seg_uid, [1]),
        (seg_uid, [2]),
    ]
    assert seg_uid in {each[2] for each in report.get_evidence()}


def test_a_report_without_a_segmentation_refers_to_none(tmp_path):
    report = hd.sr.srread(results(chest(224), tmp_path, kinds=[ResultKind.SR])[ResultKind.SR])
    assert len(report.get_evidence()) == 1


def test_not_analysed_has_a_reason_and_no_number(tmp_path):
    path = results(chest(224), tmp_path, kinds=[ResultKind.SR], refusal=CHILD)[ResultKind.SR]
    assert any(CHILD.message in text and "not a negative result" in text for text in texts_of(path))
    assert "NUM" not in {
        each.value for each in pydicom.dcmread(path).iterall() if each.keyword == "ValueType"
    }
    assert "NOT ANALYSED" in read_header(path).series_description


def test_withheld_sides_are_named_nowhere(tmp_path):
    for path in results(chest(224), tmp_path, kinds=["sr", "seg", "gsps"], **EVERYTHING_WRONG).values():
        values = {str(each.value) for each in pydicom.dcmread(path).iterall()}
        assert not {"Right", "Left", "Right lung", "Left lung"} & values
        assert "Lung A" in values


@pytest.mark.parametrize("shape", [(224, 224), (301, 283), (1501, 1203)])
def test_segmentation_lies_on_the_source_s_grid(shape, tmp_path):
    source = chest(*shape)
    seg = hd.seg.segread(results(source, tmp_path, kinds=[ResultKind.SEG])[ResultKind.SEG])
    found = seg.get_pixels_by_source_instance([source.SOPInstanceUID], combine_segments=True)[0]
    assert found.shape == shape
    assert (found != reading(shape).lungs).mean() < 0.004
    assert [each.SegmentLabel for each in seg.SegmentSequence] == ["Right lung", "Left lung"]


@pytest.mark.parametrize(
    "form", ["MONOCHROME1", "16 bits", "negative slope", "VOI LUT, narrow", "VOI LUT, signed", "modality LUT"]
)
def test_presentation_state_shows_the_source_as_we_saw_it(form, tmp_path):
    state = results(FORMS[form](picture(256, 240)), tmp_path, kinds=[ResultKind.GSPS])[ResultKind.GSPS]
    assert validation_errors(state) == []
    source, rendered = tmp_path / "source.dcm", tmp_path / "rendered.pgm"
    subprocess.run([program("dcmp2pgm"), "--pstate", state, source, rendered], check=True)
    assert np.abs(cv2.imread(rendered, cv2.IMREAD_GRAYSCALE) - read_picture(source).astype(int)).mean() < 2
    right = np.reshape(
        pydicom.dcmread(state).GraphicAnnotationSequence[0].GraphicObjectSequence[0].GraphicData, (-1, 2)
    )
    assert right.min(axis=0) == pytest.approx([0.11 * 240, 0.10 * 256], abs=2)


@pytest.mark.parametrize(
    ("name", "printed"),
    [("<b>Müller & Co^Jörg", "<b>Müller & Co Jörg"), ("山田^太郎", "(see the DICOM header)")],
)
def test_pdf(name, printed, tmp_path):
    source = chest(224, SpecificCharacterSet="ISO_IR 192", PatientName=name)
    pdf = result(ResultKind.PDF, source, tmp_path, **EVERYTHING_WRONG).EncapsulatedDocument
    text = subprocess.run([program("pdftotext"), "-", "-"], input=pdf, capture_output=True).stdout.decode()
    for expected in (printed, "9RG1", "Pneumonia pattern: present (probability 0.91", "not for diagnosis"):
        assert expected in text
    assert text.count("\f") == 1


@pytest.mark.parametrize("kind", [ResultKind.LUNGS, ResultKind.HEATMAP])
def test_only_a_finding_gets_warm_colours(kind, tmp_path):
    def warm_pixels(**choices):
        pixels = result(kind, chest(300), tmp_path, **choices).pixel_array.astype(int)
        return np.count_nonzero(pixels[..., 0] > pixels[..., 2] + 10)

    assert warm_pixels(pneumonia=0.29, covid19=0.01) == 0
    assert warm_pixels(pneumonia=0.9) > 1000


@pytest.mark.parametrize("turns", range(4))
def test_side_letters_are_in_the_margin_beside_their_lung(turns, tmp_path):
    pixels = captures.draw_lungs(subject(chest(300, 300), tmp_path, turns=turns))[:, : -panel.WIDTH]
    margin = np.rot90(pixels, -turns)[:, : captures.MARGIN]
    assert (margin == LUNG_COLOURS[Side.RIGHT]).all(axis=2).any()
    assert not (margin == LUNG_COLOURS[Side.LEFT]).all(axis=2).any()


def test_the_fullest_panel_leaves_room_for_the_legend():
    pixels = panel.findings_panel(reading((64, 64), **EVERYTHING_WRONG))
    assert (pixels[panel.LEGEND_TOP - 20 : panel.LEGEND_TOP + 70] == BACKGROUND).all()
