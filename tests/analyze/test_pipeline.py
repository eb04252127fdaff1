import numpy as np
import pytest
from pydicom import uid

from pacsai import pipeline
from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.errors import Status, Unreadable
from pacsai.findings import Label
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.radiograph import read_picture
from tests.images import SHARED_DICOM, chest, leg, needs_shared_data, save
from tests.radiograph.twins import FORMS, picture, stored

NOTICE = {ResultKind.SR, ResultKind.NOTICE}
NO_HINTS = {"BodyPartExamined": None, "ViewPosition": None, "PatientOrientation": None}


@pytest.fixture(scope="module")
def analyser():
    return Analyser(Bundle.open(), "cpu", threads=1)


@pytest.fixture
def analyse(analyser, tmp_path):
    def run(*datasets, kinds=()):
        paths = [save(dataset, tmp_path / str(number)) for number, dataset in enumerate(datasets)]
        return pipeline.analyse([pipeline.Request(path, kinds) for path in paths], analyser)

    return run


def scores(outcome):
    assert outcome.reading, outcome.reason
    return [outcome.reading.findings[label].probability for label in Label]


def kinds_of(outcome):
    return {result.kind for result in outcome.results}


def test_every_form_scores_as_its_plain_twin(analyse):
    unit = picture(512, 480)
    plain, *twins = analyse(stored(unit), *(form(unit) for form in FORMS.values()))
    for name, twin in zip(FORMS, twins, strict=True):
        assert scores(twin) == pytest.approx(scores(plain), abs=0.03), name


@pytest.mark.parametrize("rows", [1955, 3001])
def test_reduced_jpeg_2000_scores_as_its_plain_twin(rows, analyse):
    plain, twin = analyse(chest(rows), chest(rows, syntax=uid.HTJ2KLossless))
    assert scores(twin) == pytest.approx(scores(plain), abs=0.03)


def test_what_a_shutter_hides_does_not_count(analyse):
    edges = {"LeftVertical": 61, "RightVertical": 540, "UpperHorizontal": 61, "LowerHorizontal": 572}
    shutter = {f"Shutter{name}Edge": edge for name, edge in edges.items()}
    unit = picture(512, 480)
    noisy = np.random.default_rng(0).random((632, 600))
    noisy[60:-60, 60:-60] = unit
    plain, shuttered = analyse(stored(unit), stored(noisy, ShutterShape="RECTANGULAR", **shutter))
    assert scores(shuttered) == pytest.approx(scores(plain), abs=0.03)


def test_an_analysed_image(analyse):
    (outcome,) = analyse(chest(224), kinds=DEFAULT_KINDS)
    assert (outcome.status, outcome.reported, kinds_of(outcome)) == (Status.ANALYZED, True, DEFAULT_KINDS)
    assert set(outcome.seconds) == {"header", "decode", "display", "inference", *DEFAULT_KINDS}
    assert outcome.picture.shape == outcome.reading.lungs.shape


def test_who_gets_a_notice(analyse):
    child = {"PatientAge": "004Y"}
    outcomes = analyse(
        chest(**child),
        chest(**child, **NO_HINTS),
        leg(**child, **NO_HINTS),
        chest(PixelData=None),
        chest(PixelData=None, StudyInstanceUID=None),
        chest(ViewPosition="LL"),
        kinds=DEFAULT_KINDS,
    )
    assert [each.reported for each in outcomes] == [True, True, False, True, False, False]
    assert [kinds_of(each) for each in outcomes] == [NOTICE, NOTICE, set(), NOTICE, set(), set()]
    assert [each.code for each in outcomes[:2]] == ["too_young"] * 2
    assert not any(each.reading for each in outcomes)


def test_our_own_results_are_never_analysed(analyse, analyser, tmp_path):
    (outcome,) = analyse(chest(), kinds=set(ResultKind))
    for result in outcome.results:
        (tmp_path / "result").write_bytes(result.data)
        (echo,) = pipeline.analyse([pipeline.Request(tmp_path / "result")], analyser)
        assert (echo.code, echo.results) == ("own_result", ())


def test_refuse_makes_a_notice(analyser, tmp_path):
    request = pipeline.Request(save(chest(), tmp_path / "a"))
    outcome = pipeline.refuse(request, Unreadable("crashed", "It crashed."), analyser.bundle.identity)
    assert (outcome.status, outcome.reason, kinds_of(outcome)) == (Status.FAILED, "It crashed.", NOTICE)
    assert "decode" not in outcome.seconds


def test_our_own_fault_costs_one_image_and_logs_no_patient(analyse, analyser, monkeypatch, caplog):
    read_batch, name = analyser.read_batch, "Doe^Jane"

    def fails_on_small_pictures(pictures, mirrored):
        if min(map(len, pictures)) < 300:
            raise ValueError(name)
        return read_batch(pictures, mirrored)

    monkeypatch.setattr(analyser, "read_batch", fails_on_small_pictures)
    bad, good = analyse(chest(256), chest())
    assert (bad.code, good.status) == (pipeline.INTERNAL_ERROR, Status.ANALYZED)
    assert "ValueError" in caplog.text and name not in caplog.text + bad.reason


@needs_shared_data
def test_every_vendor_file_is_decodable():
    colour = SHARED_DICOM / "ultrasound.dcm"
    assert all(read_picture(path).std() > 10 for path in SHARED_DICOM.iterdir() if path != colour)
