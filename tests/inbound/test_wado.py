import io

import numpy as np
import PIL.Image
import psutil
import pydicom
import pytest
from pydicom import DataElement, Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate, get_frame
from pydicom.tag import Tag

from pacsai.network.dicomweb import decoder
from pacsai.storage.audit import AuditEntry
from tests.images import chest, compress, dose_report, edit, encode, set_pixels
from tests.inbound.doors import stow_body
from tests.inbound.wire import content_of

OCTETS = ("application/octet-stream",)
PLAIN = chest(256).pixel_array


def hold(web, dataset, file=None):
    assert web.post(stow_body(file or encode(dataset))).status_code == 200
    return dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID


def path_of(uids):
    return "/studies/{}/series/{}/instances/{}".format(*uids)


def picture(web, uids, suffix="/rendered", **params):
    response = web.get(path_of(uids) + suffix, "image/png", **params)
    assert response.status_code == 200, response.text
    return np.asarray(PIL.Image.open(io.BytesIO(response.content)))


def decoders():
    return [child for child in psutil.Process().children() if "dicomweb.pixels" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    "syntax",
    [
        *uid.UncompressedTransferSyntaxes,
        *(uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.RLELossless),
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_every_form_gives_the_same_pixels(web, syntax):
    uids = hold(web, chest(256, syntax=syntax))
    assert web.client.retrieve_instance(*uids).file_meta.TransferSyntaxUID == syntax
    (converted,) = web.client.retrieve_study(uids[0])
    assert converted.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert (converted.PixelData, converted.PatientID) == (PLAIN.tobytes(), "9RG1")
    assert web.client.retrieve_instance_frames(*uids, [1], OCTETS) == [PLAIN.tobytes()]
    url = web.client.retrieve_instance_metadata(*uids)["7FE00010"]["BulkDataURI"]
    assert url == f"{web.url}{path_of(uids)}/bulkdata"
    assert web.client.retrieve_bulkdata(url) == [PLAIN.tobytes()]


def test_a_file_without_its_meta_is_served_with_one(web):
    image = chest(256)
    assert web.client.retrieve_instance(*hold(web, image, content_of(image))) == image


def test_a_viewer_gets_compressed_frames_as_they_are_held(web):
    image = chest(256, syntax=uid.JPEGLSLossless)
    path = f"{path_of(hold(web, image))}/frames/1"
    response = web.get(path, "multipart/related; type=application/octet-stream; transfer-syntax=*")
    assert f"image/jls; transfer-syntax={uid.JPEGLSLossless}".encode() in response.content
    assert get_frame(image.PixelData, 0) in response.content
    assert web.get(path, 'multipart/related; type="image/jp2"').status_code == 406


def test_frames_of_one_bit_do_not_start_on_a_byte(web):
    masks = np.random.default_rng(0).integers(0, 2, (2, 5, 7), np.uint8)
    layout = {"Rows": 5, "Columns": 7, "NumberOfFrames": 2, "BitsAllocated": 1, "BitsStored": 1}
    packed = DataElement("PixelData", "OB", pydicom.pixels.pack_bits(masks))
    uids = hold(web, dose_report(SOPClassUID=uid.SegmentationStorage, PixelData=packed, **layout))
    frames = web.client.retrieve_instance_frames(*uids, [2, 1], OCTETS)
    assert frames == [pydicom.pixels.pack_bits(mask, pad=False) for mask in masks[::-1]]
    assert (picture(web, uids, "/frames/2/rendered") == 255 * masks[1]).all()


def test_metadata_survives_a_sloppy_header(web):
    image = chest(256, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg")
    for keyword, value in (("PatientWeight", b"70,5"), ("PatientSize", b"NaN ")):
        image[keyword] = RawDataElement(Tag(keyword), "DS", 4, value, 0, False, True)
    image.set_original_encoding(False, True, ["latin_1"])
    (metadata,) = web.client.retrieve_series_metadata(*hold(web, image)[:2])
    described = Dataset.from_json(metadata, bulk_data_uri_handler=lambda _: b"")
    assert (described.PatientName, described.Rows) == ("Müller^Jörg", 256)
    assert "PatientSize" not in described


def test_rendering_follows_the_header_the_window_and_the_viewport(web):
    uids = hold(web, chest(256, syntax=uid.JPEG2000Lossless))
    shown = picture(web, uids)
    assert shown.shape == PLAIN.shape
    # The source is MONOCHROME1, so it is shown inverted.
    assert np.corrcoef(shown.ravel(), PLAIN.ravel())[0, 1] < -0.99
    assert (picture(web, uids, window="10000.25,0.1,linear-exact") == 255 * (PLAIN <= 10000)).all()
    assert picture(web, uids, viewport="500,64").shape == (64, 60)
    assert picture(web, uids, "/thumbnail").shape[0] == 128
    assert web.client.retrieve_instance_rendered(*uids, ("image/jpeg",)).startswith(b"\xff\xd8")


def test_colour_is_rendered_in_colour(web):
    colours = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    uids = hold(web, compress(set_pixels(chest(256), colours), uid.RLELossless))
    assert (picture(web, uids) == colours).all()
    assert (web.client.retrieve_study(uids[0])[0].pixel_array == colours).all()


@pytest.mark.parametrize(
    ("suffix", "accept", "status"),
    [
        (".9", "*/*", 404),
        ("%00", "*/*", 400),
        ("/frames/2", "*/*", 404),
        ("/frames/0", "*/*", 404),
        ("/frames/1,,1", "*/*", 400),
        ("/rendered?viewport=99999,1", "*/*", 400),
        ("/rendered?window=1,0,linear", "*/*", 400),
        ("/rendered?quality=0", "*/*", 400),
        ("/rendered", "image/gif", 406),
        ("/metadata", "application/dicom+xml", 406),
        ("", f'multipart/related; type="application/dicom"; transfer-syntax={uid.JPEGBaseline8Bit}', 406),
        ("", "application/dicom", 200),
    ],
)
def test_what_cannot_be_given_is_refused(web, suffix, accept, status):
    assert web.get(path_of(hold(web, chest(256))) + suffix, accept).status_code == status


def test_a_report_has_no_picture(web):
    assert web.get(path_of(hold(web, dose_report())) + "/rendered").status_code == 406


def test_damaged_pixels_do_not_hide_the_rest_of_a_study(web):
    damaged = chest(256, syntax=uid.JPEG2000Lossless)
    damaged.PixelData = encapsulate([b"\xff\x4f" + bytes(100) + b"\xff\xd9"])
    uids = hold(web, damaged)
    response = web.get(path_of(uids) + "/rendered")
    assert (response.status_code, "damaged" in response.text) == (406, True)
    hold(web, edit(chest(256), StudyInstanceUID=uids[0]))
    syntaxes = [each.file_meta.TransferSyntaxUID for each in web.client.retrieve_study(uids[0])]
    assert syntaxes == [uid.JPEG2000Lossless, uid.ExplicitVRLittleEndian]


def test_a_hung_decoder_costs_one_request_and_a_dead_one_none(doors, web, monkeypatch):
    uids = hold(web, chest(256))
    expected = picture(web, uids)
    (hung,) = decoders()
    hung.suspend()
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "MAX_SECONDS", 0.1)
        assert "too long" in web.get(path_of(uids) + "/rendered").text
    assert not hung.is_running()
    picture(web, uids)
    decoders()[0].kill()
    assert (picture(web, uids) == expected).all()
    assert not doors.partial_files()


def test_one_look_at_an_image_is_one_audit_entry(doors, web):
    image = chest(256)
    uids = hold(web, image)
    web.client.retrieve_instance_metadata(*uids)
    web.client.retrieve_instance_frames(*uids, [1])
    (entry,) = doors.rows(AuditEntry.image_id == doors.row(image).id, table=AuditEntry)
    assert (entry.actor, entry.action) == ("token:tester", "retrieved by DICOMweb")
