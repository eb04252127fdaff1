import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import DataElement, uid
from pydicom.encaps import encapsulate, get_frame

from pacsai.errors import Refusal
from pacsai.radiograph import read_picture
from pacsai.radiograph.syntaxes import TRANSFER_SYNTAXES
from tests.images import SAMPLES, chest, compress, edit, save, set_pixels
from tests.peers import program
from tests.radiograph.twins import FORMS, LOSSLESS, picture, stored


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    path = tmp_path_factory.mktemp("pixels") / "image.dcm"
    return lambda dataset: read_picture(save(dataset, path)).astype(int)


@pytest.fixture
def code_of(shown):
    def code(dataset):
        with pytest.raises(Refusal) as refusal:
            shown(dataset)
        return refusal.value.code

    return code


@pytest.mark.parametrize("form", FORMS)
def test_every_form_shows_the_same_picture(form, shown):
    unit = picture(384, 360)
    assert np.abs(shown(FORMS[form](unit)) - 255 * unit).max() <= 1.6


@settings(max_examples=120)
@given(
    bits=st.integers(8, 16),
    signed=st.booleans(),
    monochrome1=st.booleans(),
    slope=st.sampled_from([1, -1, 0.5, -2.5, 3]),
    intercept=st.integers(-5000, 5000),
    junk=st.booleans(),
    windowed=st.booleans(),
    syntax=st.sampled_from(LOSSLESS),
)
def test_twin_rule(shown, windowed, syntax, junk, **form):
    unit = picture(97, 90)
    window = {} if windowed else {"WindowCenter": None, "WindowWidth": None}
    twin = stored(unit, junk=junk and not syntax.is_compressed, **form, **window)
    twin = twin if syntax in LOSSLESS[:1] and junk else compress(twin, syntax)
    assert np.abs(shown(twin) - shown(stored(unit, 16, **window))).max() <= 2


@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES, ids=lambda each: each.keyword)
def test_every_negotiated_syntax_is_decoded(syntax, shown):
    assert np.abs(shown(chest(300, syntax=syntax)) - shown(chest(300))).mean() < 1.5


@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "dcmcjpeg +el", "dcmcjpeg +ee", "dcmcjpls", "dcmcrle"])
def test_another_encoder_s_files(command, tmp_path):
    name, *options = command.split()
    plain = save(stored(picture(300)), tmp_path / "plain.dcm")
    subprocess.run([program(name), *options, plain, tmp_path / "packed.dcm"], check=True)
    assert np.abs(read_picture(tmp_path / "packed.dcm") - read_picture(plain).astype(int)).mean() < 1.5


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless], ids=["J2K", "HTJ2K"])
def test_reduced_resolution_lands_on_the_same_grid(syntax, signed, shown):
    # Hard edges make the wavelet overshoot, and sizes of 4n + 1 trip Pillow's rounding.
    unit = picture(2901, 241)
    unit[:200, :100], unit[:200, 100:] = 0, 1
    plain, twin = shown(stored(unit)), shown(compress(stored(unit, signed=signed), syntax))
    assert twin.shape == plain.shape == (725, 60)
    assert np.abs(twin - plain).mean() < 2.5
    assert twin[:45, :24].max() < 40 and twin[:45, 27:].min() > 215


def test_vendor_jpeg_2000_matches_its_uncompressed_twin():
    twin, plain = (read_picture(SAMPLES / f"RG1_{each}.dcm") for each in ("J2KI", "UNCI"))
    assert np.abs(twin - plain.astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("rows", "expected"), [(224, 224), (1024, 1024), (1400, 1024), (1500, 750), (3000, 750)]
)
def test_picture_size(rows, expected, shown):
    assert len(shown(chest(rows, rows // 4))) == expected


def test_a_window_meant_for_other_pixels_is_not_used(shown):
    no_window = shown(stored(picture(), 8, WindowCenter=None))
    assert np.ptp(shown(stored(picture(), 8, WindowCenter=30000, WindowWidth=60000))) == 255
    assert np.ptp(no_window) > 100


def test_decimal_commas(shown, tmp_path):
    path = save(stored(picture(), WindowCenter="2047.5", WindowWidth="4096.0"), tmp_path / "a.dcm")
    expected = read_picture(path)
    path.write_bytes(path.read_bytes().replace(b"2047.5", b"2047,5").replace(b"4096.0", b"4096,0"))
    assert np.array_equal(read_picture(path), expected)


@pytest.mark.parametrize("monochrome1", [False, True])
def test_padding_is_black_and_does_not_stretch_the_range(monochrome1, shown):
    plain = stored(picture(1500, 400), monochrome1=monochrome1, WindowCenter=None, WindowWidth=None)
    expected = shown(plain)
    padded = set_pixels(plain, np.pad(plain.pixel_array, ((0, 0), (101, 99)), constant_values=60000), 16)
    found = shown(edit(padded, PixelPaddingValue=DataElement("PixelPaddingValue", "US", 60000)))
    assert not found[:, :51].any() and not found[:, -50:].any()
    assert abs(found[:, 55:-55].mean() - expected[:, 5:-5].mean()) < 4


RECTANGLE = {
    "ShutterLeftVerticalEdge": 51,
    "ShutterRightVerticalEdge": 350,
    "ShutterUpperHorizontalEdge": 101,
    "ShutterLowerHorizontalEdge": 300,
}
CIRCLE = {"CenterOfCircularShutter": [200, 100], "RadiusOfCircularShutter": 90}


@pytest.mark.parametrize(
    ("shape", "attributes", "area", "inside"),
    [
        ("RECTANGULAR", RECTANGLE, 300 * 200, (105, 345)),
        ("CIRCULAR", CIRCLE, np.pi * 90**2, (200, 20)),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [1, 1, 1, 400, 200, 1]}, 400 * 200 / 2, (5, 380)),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, 21200, (200, 100)),
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0), 400 * 400, (0, 0)),
    ],
)
def test_shutters(shape, attributes, area, inside, shown):
    found = shown(stored(0.2 + 0.8 * picture(400, 400), monochrome1=True, ShutterShape=shape, **attributes))
    assert np.count_nonzero(found) == pytest.approx(area, rel=0.02)
    assert found[inside]


def test_colour_and_blank_pictures_are_refused(code_of):
    grey = np.rint(255 * picture()).astype(np.uint8)
    assert code_of(set_pixels(chest(8), np.dstack([grey, grey // 2, 255 - grey]))) == "colour"
    assert code_of(stored(np.zeros((300, 300)))) == "blank"


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, *LOSSLESS[3:]], ids=lambda each: each.keyword)
def test_half_a_codestream_is_never_filled_in(syntax, code_of):
    dataset = chest(300, syntax=syntax)
    whole = get_frame(dataset.PixelData, 0, number_of_frames=1)
    dataset.PixelData = encapsulate([whole[: len(whole) * 2 // 3]])
    assert code_of(dataset) in ("truncated", "undecodable")


@pytest.mark.parametrize("syntax", LOSSLESS[3:], ids=lambda each: each.keyword)
def test_a_codestream_larger_than_its_header_says(syntax, code_of):
    assert code_of(edit(chest(600, syntax=syntax), Rows=300, Columns=300)) == "undecodable"


def test_several_fragments(shown):
    dataset = chest(300, syntax=uid.JPEGLSLossless)
    dataset.PixelData = encapsulate([get_frame(dataset.PixelData, 0, number_of_frames=1)], 5, has_bot=False)
    assert np.array_equal(shown(dataset), shown(chest(300)))


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({"PixelData": None}, "no_pixels"),
        ({"Rows": 60000, "Columns": 60000}, "too_many_pixels"),
        ({"Rows": 4000}, "truncated"),
        ({"Rows": None}, "unsupported_pixels"),
        ({"BitsAllocated": 32}, "unsupported_pixels"),
    ],
)
def test_pixels_that_cannot_be_read(attributes, code, code_of):
    assert code_of(chest(300, **attributes)) == code
