"""DICOM objects for tests, made from the real radiographs in the pydicom-data package.

Keyword arguments are DICOM keywords. None removes the attribute.
"""

import copy
import io
import subprocess
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import DataElement, Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.encaps import encapsulate

from tests.peers import program

SAMPLES = Path(str(files("data_store"))) / "data"
SHARED_DICOM = Path(__file__).parents[2] / "shared" / "data" / "dicom"
needs_shared_data = pytest.mark.skipif(not SHARED_DICOM.is_dir(), reason="needs ../shared/data")


@cache
def _sample(name, rows, columns):
    dataset = pydicom.dcmread(SAMPLES / name)
    columns = columns or round(rows * dataset.Columns / dataset.Rows)
    method = cv2.INTER_AREA if rows < dataset.Rows else cv2.INTER_LINEAR
    pixels = cv2.resize(dataset.pixel_array, (columns, rows), interpolation=method)
    return pydicom.dcmread(SAMPLES / name, stop_before_pixels=True), pixels


def _radiograph(name, rows, columns, syntax, attributes):
    header, pixels = _sample(name, rows, columns)
    dataset = Dataset(copy.deepcopy(dict(header.items())))
    dataset.decode()
    dataset.file_meta = FileMetaDataset()
    set_pixels(dataset, pixels, dataset.BitsStored)
    return compress(edit(dataset, **(_fresh_uids() | attributes)), syntax)


def chest(rows=512, columns=None, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """An adult PA chest: CR, MONOCHROME1, 15 bits. `chest(3000, 2500)` is 15 MB."""
    return _radiograph("RG1_UNCR.dcm", rows, columns, syntax, attributes)


def leg(rows=512, columns=None, syntax=uid.ExplicitVRLittleEndian, **attributes):
    return _radiograph("RG3_UNCR.dcm", rows, columns, syntax, attributes)


def dose_report(**attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    report = {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "ValueType": "CONTAINER"}
    patient = {"PatientName": "CompressedSamples^RG1", "PatientID": "9RG1"}
    return edit(dataset, **(_fresh_uids() | report | patient | attributes))


def _fresh_uids():
    return {f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")}


def edit(dataset, **attributes):
    """Invalid values are written as they are given."""
    for keyword, value in attributes.items():
        dataset.pop(keyword, None)
        if isinstance(value, DataElement):
            dataset.add(value)
        elif value is not None:
            dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    if hasattr(dataset, "file_meta"):
        dataset.file_meta.MediaStorageSOPClassUID = dataset.get("SOPClassUID")
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.get("SOPInstanceUID")
    return dataset


def item(**attributes):
    return edit(Dataset(), **attributes)


def set_pixels(dataset, pixels, bits_stored=None):
    """Stores an 8- or 16-bit array, grey or RGB, uncompressed."""
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.Rows, dataset.Columns = pixels.shape[:2]
    dataset.SamplesPerPixel = 3 if pixels.ndim == 3 else 1
    if pixels.ndim == 3:
        dataset.PhotometricInterpretation, dataset.PlanarConfiguration = "RGB", 0
    dataset.BitsAllocated = 8 * pixels.itemsize
    dataset.BitsStored = bits_stored or dataset.BitsAllocated
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelRepresentation = int(pixels.dtype.kind == "i")
    dataset["PixelData"] = DataElement("PixelData", "OW" if pixels.itemsize == 2 else "OB", pixels.tobytes())
    return dataset


def compress(dataset, syntax):
    """Changes an uncompressed data set in place. Lossy JPEG also narrows it to 8 or 12 bits."""
    syntax = uid.UID(syntax)
    if syntax == uid.RLELossless:
        dataset.PixelData = encapsulate([_rle(dataset.pixel_array)])
    elif syntax.is_compressed:
        if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
            _narrow(dataset, 8 if syntax == uid.JPEGBaseline8Bit else 12)
        dataset.PixelData = encapsulate([bytes(_codestream(dataset.pixel_array, dataset.BitsStored, syntax))])
    elif syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
    if syntax.is_compressed:
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _narrow(dataset, bits):
    shift = max(dataset.BitsStored - bits, 0)
    set_pixels(dataset, (dataset.pixel_array >> shift).astype(np.uint8 if bits == 8 else np.uint16), bits)
    if "WindowCenter" in dataset:
        dataset.WindowCenter, dataset.WindowWidth = (
            round(each / 2**shift) for each in (dataset.WindowCenter, dataset.WindowWidth)
        )


def _codestream(pixels, bits, syntax):
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        return imagecodecs.jpeg2k_encode(
            pixels, codecformat="j2k", bitspersample=bits, reversible=True, mct=False
        )
    if syntax in (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K):
        return imagecodecs.htj2k_encode(pixels, reversible=True, rgb=False, planar=False)
    unsigned = pixels.view(f"u{pixels.itemsize}") & (2**bits - 1)
    if syntax in (uid.JPEGLSLossless, uid.JPEGLSNearLossless):
        return imagecodecs.jpegls_encode(unsigned, level=int(syntax == uid.JPEGLSNearLossless))
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        predictor = 1 if syntax == uid.JPEGLosslessSV1 else 6
        return imagecodecs.jpeg8_encode(unsigned, lossless=True, predictor=predictor, bitspersample=bits)
    return imagecodecs.jpeg8_encode(unsigned, level=95, bitspersample=bits)


def _rle(pixels):
    """pydicom's own encoder takes seconds."""
    planes = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder(">")).view(np.uint8)
    segments = [imagecodecs.packbits_encode(planes[..., n].copy()) for n in range(planes.shape[2])]
    segments = [each + b"\0" * (len(each) % 2) for each in segments]
    offsets = np.cumsum([64, *map(len, segments[:-1])])
    return np.array([len(segments), *offsets, *[0] * (15 - len(segments))], "<u4").tobytes() + b"".join(
        segments
    )


def encode(dataset):
    """A Part 10 file."""
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()


def save(dataset, path):
    path = Path(path)
    path.write_bytes(encode(dataset))
    return path


def validation_errors(data):
    """dciodvfy's errors on a file, given as its path or its bytes."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data if isinstance(data, bytes) else Path(data).read_bytes())
        file.flush()
        verdict = subprocess.run(
            [program("dciodvfy"), file.name], capture_output=True, text=True, errors="replace"
        )
    errors = [line for line in verdict.stderr.splitlines() if line.startswith(("Error", "Abort"))]
    return errors or ([verdict.stderr or "dciodvfy crashed"] if verdict.returncode else [])
