import pytest
from pydicom import uid

from pacsai.config.rules import HeaderRules
from pacsai.errors import Refusal
from pacsai.radiograph.eligibility import check_header
from pacsai.radiograph.header import read_header
from tests.images import chest, item, save

CHILD = {"PatientAge": "007Y"}
RULED_FIELDS = ("Modality", "BodyPartExamined", "ViewPosition", "PatientAge", "PatientBirthDate")


@pytest.fixture
def verdict(tmp_path):
    def check(attributes, **rules):
        try:
            check_header(read_header(save(chest(224, **attributes), tmp_path / "a")), HeaderRules(**rules))
        except Refusal as refusal:
            return refusal.code, refusal.reported
        return None

    return check


@pytest.mark.parametrize(
    "attributes",
    [
        dict.fromkeys(RULED_FIELDS, ""),
        dict.fromkeys(RULED_FIELDS),
        *({"Modality": each} for each in ("DX", "cr", "OT")),
        *(
            {"BodyPartExamined": each}
            for each in ("THORAX", "Tórax", "PORT CHEST", "chest_pa", "LUNG", "RIBCAGE")
        ),
        *({"ViewPosition": each} for each in ("AP", "p.a.", "AP SUPINE", "PA/LAT", "PORTABLE FULL")),
        {"NumberOfFrames": 1},
        {"PatientAge": "018Y"},
    ],
    ids=str,
)
def test_accepted(attributes, verdict):
    assert verdict(attributes) is None


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({"Modality": "CT"}, "modality"),
        ({"SOPClassUID": uid.CTImageStorage}, "not_a_radiograph"),
        ({"BodyPartExamined": "HAND"}, "body_part"),
        *(({"ViewPosition": each}, "view") for each in ("LL", "Lat.", "LEFT LATERAL", "AP_DECUB", "RAO")),
        ({"ViewPosition": None, "ViewCodeSequence": [item(CodeMeaning="left lateral")]}, "view"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "for_processing"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "for_processing"),
        ({"NumberOfFrames": 2}, "multiframe"),
        ({"Manufacturer": "PACSAI"}, "own_result"),
        (CHILD | {"ViewPosition": "LL"}, "view"),
    ],
    ids=str,
)
def test_skipped_quietly(attributes, code, verdict):
    assert verdict(attributes) == (code, False)


def test_reported(verdict):
    assert verdict(CHILD) == verdict({"PatientBirthDate": "2000.01.01"}) == ("too_young", True)
    assert verdict({"Rows": 223}) == ("too_small", True)


def test_rules_can_be_changed(verdict):
    assert verdict(CHILD, minimum_age=0) is None
    assert (
        verdict({"Modality": "CT", "BodyPartExamined": "HAND"}, modalities=(), body_parts=("hand",)) is None
    )
    assert verdict({}, refused_views=("pa",)) == ("view", False)
    assert verdict({"NumberOfFrames": 2}, refuse_multiframe=False) is None
