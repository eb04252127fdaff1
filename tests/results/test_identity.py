import re

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import DataElement
from pydicom.data import get_charset_files

from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from tests.images import chest, item, validation_errors
from tests.results.readings import result, results

KEYS = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyInstanceUID")
TYPE_2 = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID")
# The standard's own examples of each character set, which ship inside pydicom.
CHARACTER_SETS = [
    "Arab",
    "Fren",
    "Greek",
    "H31",
    "H32",
    "Hbrw",
    "I2",
    "JapMulti",
    "KoreanMulti",
    "Russ",
    "X1",
    "X2",
]


def keys_of(dataset):
    return {keyword: str(dataset.get(keyword, "")) for keyword in KEYS}


@pytest.mark.parametrize("name", CHARACTER_SETS)
def test_character_sets(name, tmp_path):
    sample = pydicom.dcmread(get_charset_files(f"chr{name}.dcm")[0])
    raw_name = DataElement("PatientName", "PN", sample.get_item("PatientName").value)
    source = chest(224, SpecificCharacterSet=sample.SpecificCharacterSet, PatientName=raw_name)
    path = results(source, tmp_path, kinds=[ResultKind.SR])[ResultKind.SR]
    assert str(pydicom.dcmread(path).PatientName) == str(sample.PatientName)
    assert not str(sample.PatientName).isascii()
    assert validation_errors(path) == []


def test_every_kind_carries_the_same_identity(tmp_path):
    issuer = item(UniversalEntityID="1.2.3", UniversalEntityIDType="ISO")
    source = chest(
        224,
        PatientName="Åström^Zoë",
        PatientID="Ø-17",
        IssuerOfPatientID="Région Nord",
        IssuerOfPatientIDQualifiersSequence=[issuer],
        IssuerOfAccessionNumberSequence=[item(LocalNamespaceEntityID="RIS")],
    )
    for path in results(source, tmp_path).values():
        found = pydicom.dcmread(path)
        assert keys_of(found) == keys_of(source)
        assert found.IssuerOfPatientIDQualifiersSequence == [issuer]
        assert found.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == "RIS"
        assert (found.TimezoneOffsetFromUTC, found.StudyTime) == ("-0400", "185059")
        assert validation_errors(path) == []


def test_one_patient_s_identity_never_reaches_the_next_result(tmp_path):
    results(chest(224, IssuerOfPatientID="FIRST", PatientName="FIRST"), tmp_path)
    for path in results(chest(224, **dict.fromkeys((*TYPE_2, "AccessionNumber"))), tmp_path).values():
        assert b"FIRST" not in path.read_bytes()
        assert validation_errors(path) == []


def test_identifiers_that_break_the_standard_are_still_unchanged(tmp_path):
    source = chest(224, AccessionNumber="A" * 20, PatientID="12\\34", StudyInstanceUID="1.02.3")
    for path in results(source, tmp_path, kinds=DEFAULT_KINDS).values():
        assert keys_of(pydicom.dcmread(path)) == keys_of(source)


def test_a_source_without_uids_gets_one_study(tmp_path):
    paths = results(chest(224, StudyInstanceUID=None, SeriesInstanceUID=None), tmp_path, kinds=DEFAULT_KINDS)
    assert len({pydicom.dcmread(path).StudyInstanceUID for path in paths.values()}) == 1
    assert validation_errors(paths[ResultKind.SEG]) == []


def test_sloppy_values_are_kept_where_they_can_be_understood(tmp_path):
    source = chest(
        224, PatientSex="U", PatientBirthDate="1950-01-31", StudyDate="00000000", StudyTime="10:10:10"
    )
    found = result(ResultKind.SEG, source, tmp_path)
    assert (found.PatientSex, found.PatientBirthDate, found.StudyDate, found.StudyTime) == (
        "",
        "19500131",
        "",
        "101010",
    )


def test_text_is_limited_in_characters_not_bytes(tmp_path):
    source = chest(64, SpecificCharacterSet="ISO_IR 192", StudyID="é" * 17, StudyDescription="胸" * 64)
    found = result(ResultKind.SEG, source, tmp_path)
    assert (found.StudyID, found.StudyDescription) == ("é" * 16, "胸" * 64)


# dciodvfy counts bytes, where PS3.5 6.2 counts characters. The second line only sums up the others.
COUNTED_IN_BYTES = re.compile(
    r"(Study ID|Study Description|Referring Physician's Name) .* Length invalid|contains invalid data values"
)


def sloppy(*likely):
    return st.none() | st.sampled_from(likely) | st.text("0123456789:.-+ YMDU\\\n", max_size=16)


free_text = st.none() | st.text(st.characters(codec="utf-8"), max_size=90) | st.text("a^=\\é", max_size=90)
identifier = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=4)


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "PatientName": st.builds("{}^{}".format, identifier, identifier),
            **dict.fromkeys(("PatientID", "IssuerOfPatientID", "AccessionNumber"), identifier),
            **dict.fromkeys(("StudyID", "StudyDescription", "ReferringPhysicianName"), free_text),
            **dict.fromkeys(("PatientBirthDate", "StudyDate"), sloppy("00000000", "19500231", "1950.01.31")),
            "StudyTime": sloppy("10:10:10", "240000", "1", "101010.1234567", "1010"),
            "PatientSex": sloppy("U", "male", "0000"),
            "PatientAge": sloppy("81", "081Y", "81Y"),
            "TimezoneOffsetFromUTC": sloppy("+0100", "+2500", "CET"),
        }
    )
)
def test_any_header_gives_a_valid_result_with_the_same_identity(tmp_path_factory, attributes):
    source = chest(64, SpecificCharacterSet="ISO_IR 192", **attributes)
    path = results(source, tmp_path_factory.mktemp("identity"), kinds=[ResultKind.SEG])[ResultKind.SEG]
    found = pydicom.dcmread(path)
    assert keys_of(found) == keys_of(source)
    assert len(found.StudyID) <= 16
    assert len(found.get("StudyDescription", "")) <= 64
    assert all(len(group) <= 64 for group in str(found.ReferringPhysicianName).split("="))
    assert [error for error in validation_errors(path) if not COUNTED_IN_BYTES.search(error)] == []
