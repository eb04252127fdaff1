import logging
import os
import random
import struct
import subprocess
import sys
import tracemalloc
import warnings
import zlib

import numpy as np
import pydicom
import pytest
from pydicom import DataElement, uid

from pacsai.config import rules
from pacsai.errors import Refusal, Unreadable
from pacsai.radiograph import read_picture
from pacsai.radiograph.header import read_header
from pacsai.radiograph.values import age_in_years
from tests.images import SAMPLES, chest, dose_report, encode, item, save
from tests.radiograph.twins import FORMS, picture

OPEN_SEQUENCE = b"\x40\x00\x30\xa7SQ\0\0\xff\xff\xff\xff" + b"\xfe\xff\x00\xe0\xff\xff\xff\xff"
CLOSE_SEQUENCE = b"\xfe\xff\x0d\xe0\0\0\0\0" + b"\xfe\xff\xdd\xe0\0\0\0\0"


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "a").write_bytes(data)
        return tmp_path / "a"

    return write


def code_of(path, read=read_header):
    with pytest.raises(Unreadable) as refusal:
        read(path)
    return refusal.value.code


@pytest.mark.parametrize(
    "name", ["RG1_UNCR", "liver", "liver_expb", "explicit_VR-UN", "eCT_Supplemental", "mlut_18"]
)
def test_elements_are_those_that_pydicom_finds(name):
    path = SAMPLES / f"{name}.dcm"
    ours, theirs = read_header(path).dataset, pydicom.dcmread(path, stop_before_pixels=True)
    assert ours.to_json_dict() == theirs.to_json_dict()


def test_fields(tmp_path):
    source = chest(PatientName="Müller^Jörg", PatientSex="female", StudyTime="10:10:10")
    header = read_header(save(source, tmp_path / "a"))
    assert (header.patient_name, header.sex, header.study_time) == ("Müller^Jörg", "F", "101010")
    assert (header.station, header.rows) == ("THORAVISION", 512)
    assert header.has_pixels and not header.own_result
    assert "Müller" not in repr(header)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_no_preamble_or_no_file_meta(syntax, file):
    whole = encode(chest(256, syntax=syntax))
    expected, offset = read_picture(file(whole)), read_header(file(whole)).dataset_offset
    for start in (128, 132, offset):
        assert np.array_equal(read_picture(file(whole[start:])), expected)


def test_implicit_data_labelled_explicit(file):
    explicit, implicit = encode(chest(256)), encode(chest(256, syntax=uid.ImplicitVRLittleEndian))
    meta, body = (read_header(file(each)).dataset_offset for each in (explicit, implicit))
    assert np.array_equal(read_picture(file(explicit[:meta] + implicit[body:])), read_picture(file(explicit)))


@pytest.mark.parametrize("data", [b"", b"\x89PNG\r\n" * 50, bytes(4000), b"plain text"])
def test_not_dicom(data, file):
    assert code_of(file(data)) == "not_dicom"


def test_missing_file(tmp_path):
    assert code_of(tmp_path / "none") == code_of(tmp_path) == "cannot_open"


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_no_prefix_of_a_file_gives_a_picture(syntax, file):
    whole = encode(chest(16, syntax=syntax))
    codes = {code_of(file(whole[:end]), read_picture) for end in range(132, len(whole) - 8, 7)}
    assert "truncated" in codes and codes <= {"truncated", "no_pixels"}


def test_nesting_limit(file):
    def nested(depth):
        return file(encode(dose_report()) + OPEN_SEQUENCE * depth + CLOSE_SEQUENCE * depth)

    assert read_header(nested(rules.MAX_SEQUENCE_DEPTH)).modality == "SR"
    assert code_of(nested(rules.MAX_SEQUENCE_DEPTH + 1)) == code_of(nested(100_000)) == "too_deep"


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_nesting_limit_with_stated_lengths(syntax, tmp_path):
    inner = item()
    for _ in range(rules.MAX_SEQUENCE_DEPTH):
        inner = item(ContentSequence=[inner])
    assert code_of(save(chest(16, syntax=syntax, ContentSequence=[inner]), tmp_path / "a")) == "too_deep"


def test_element_limit(file):
    empty_element = b"\x09\x00\x10\x00LO\0\0"
    data = encode(dose_report()) + OPEN_SEQUENCE + empty_element * rules.MAX_ELEMENTS + CLOSE_SEQUENCE
    assert code_of(file(data)) == "too_many_elements"


def test_size_limit(file):
    path = file(encode(chest(16)))
    os.truncate(path, rules.MAX_OBJECT_BYTES + 1)
    assert code_of(path) == "too_large"


def test_inflation_limit(file):
    whole = encode(chest(16, syntax=uid.DeflatedExplicitVRLittleEndian))
    deflater = zlib.compressobj(wbits=-15)
    head = deflater.compress(b"\x09\x00\x00\x10OB\0\0" + struct.pack("<L", 2**30)) + deflater.flush(
        zlib.Z_FULL_FLUSH
    )
    mebibyte = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    path = file(whole[: read_header(file(whole)).dataset_offset] + head + mebibyte * 1024)
    tracemalloc.start()
    try:
        assert code_of(path) == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 2 * rules.MAX_HEADER_BYTES
    finally:
        tracemalloc.stop()


def test_a_large_document_is_accepted_without_being_loaded(tmp_path):
    header = read_header(
        save(dose_report(EncapsulatedDocument=bytes(rules.MAX_HEADER_BYTES + 2)), tmp_path / "a")
    )
    assert header.patient_id == "9RG1" and "EncapsulatedDocument" not in header.dataset


def test_a_damaged_private_sequence_does_not_cost_the_image(tmp_path):
    source = chest(256)
    source.add(DataElement(0x00291010, "UN", b"\xfe\xff\x00\xe0\x10\0\0\0" + b"\x7f" * 16))
    assert read_picture(save(source, tmp_path / "a")).shape == (256, 241)


def test_invalid_values_stay_out_of_logs_and_warnings(tmp_path, caplog):
    path = save(chest(16, PatientID="SECRET" * 20, StudyInstanceUID="SECRET"), tmp_path / "a")
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.DEBUG):
        warnings.simplefilter("always")
        assert read_header(path).patient_id.startswith("SECRET")
    assert "SECRET" not in caplog.text + str([each.message for each in caught])


@pytest.mark.parametrize(
    ("orientation", "mirrored"),
    [
        *[(each, False) for each in ("L\\F", "F\\R", "R\\H", "H\\L", "LP\\FA")],
        *[(each, True) for each in ("R\\F", "F\\L", "L\\H", "H\\R")],
        *[(each, None) for each in ("", "A\\F", "L\\R", "L")],
    ],
)
def test_handedness(orientation, mirrored, tmp_path):
    assert read_header(save(chest(16, PatientOrientation=orientation), tmp_path / "a")).mirrored is mirrored


@pytest.mark.parametrize(
    ("stated", "born", "expected"),
    [
        ("", "", None),
        ("81", "", 81),
        ("006M", "", 0.5),
        ("", "20020615", 18),
        ("", "20020616", pytest.approx(17.997, abs=0.001)),
        ("005Y", "19500615", 5),
        ("000Y", "19500615", 70),
        ("060Y", "20200615", 60),
        ("", "20200615", 0),
        ("", "19000101", None),
        ("999Y", "20300101", None),
    ],
)
def test_age(stated, born, expected):
    assert age_in_years(stated, born, "20200615") == expected


def test_the_header_modules_load_no_codec():
    program = "import sys, pacsai.radiograph.eligibility; sys.exit(bool({'cv2', 'imagecodecs', 'highdicom'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fuzzed_files_give_a_picture_or_a_refusal(file):
    """FUZZ_RUNS makes the run longer."""
    unit, chance = picture(24, 24), random.Random(0)
    seeds = [encode(FORMS[name](unit)) for name in FORMS if "65536" not in name]
    shutter = {
        "ShutterShape": ["CIRCULAR", "POLYGONAL"],
        "CenterOfCircularShutter": [9, 9],
        "RadiusOfCircularShutter": 9,
    }
    padding = DataElement("PixelPaddingValue", "US", 0)
    seeds.append(
        encode(
            chest(
                24, PixelPaddingValue=padding, VerticesOfThePolygonalShutter=[1, 1, 1, 20, 20, 1], **shutter
            )
        )
    )
    pieces = [
        OPEN_SEQUENCE,
        CLOSE_SEQUENCE,
        b"\xff" * 4,
        bytes(4),
        b"SQ",
        b"UN",
        b"US",
        b"FD",
        b"1e99",
        b"\\",
        b"-",
    ]
    outcomes = set()
    for _ in range(int(os.environ.get("FUZZ_RUNS", 1000))):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 4)):
            at, piece = (
                chance.randrange(128, min(len(data), 2400)),
                chance.choice([*pieces, *[chance.randbytes(1)] * 12]),
            )
            data[at : at + chance.choice([*[len(piece)] * 9, 0])] = piece
        try:
            outcomes.add(read_picture(file(data)).dtype.name)
        except Refusal as refusal:
            outcomes.add(refusal.code)
    assert {"uint8", "truncated", "malformed", "undecodable"} <= outcomes
