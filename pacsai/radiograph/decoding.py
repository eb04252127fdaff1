"""From a file's pixel data to stored values. Native decoders run here, so keep it out of the listener."""

import io
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, Jpeg2KImagePlugin
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels.utils import get_j2k_parameters

from pacsai.config.rules import MAX_INFLATED_BYTES, MAX_PIXELS
from pacsai.errors import Refusal, Unreadable
from pacsai.radiograph.header import Header
from pacsai.radiograph.parser import UNDEFINED, open_dicom, truncated
from pacsai.radiograph.syntaxes import TRANSFER_SYNTAXES
from pacsai.radiograph.values import integer, text

Pixels = NDArray[Any]

LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
END_OF_CODESTREAM = b"\xff\xd9"


class Layout:
    """How the header says that one frame is stored."""

    def __init__(self, header: Header) -> None:
        dataset = header.dataset
        self.shape = (header.rows, header.columns)
        self.samples = integer(dataset, "SamplesPerPixel", 1)
        self.photometric = text(dataset, "PhotometricInterpretation").upper()
        self.planar = integer(dataset, "PlanarConfiguration") == 1
        self.signed = integer(dataset, "PixelRepresentation") == 1
        allocated = integer(dataset, "BitsAllocated")
        self.bits = min(integer(dataset, "BitsStored") or allocated, allocated)
        if not header.has_pixels:
            raise Unreadable("no_pixels", "The file has no pixel data.")
        if header.rows * header.columns > MAX_PIXELS:
            raise Unreadable("too_many_pixels", f"The image is over the limit of {MAX_PIXELS:,} pixels.")
        if not all(self.shape) or allocated not in (8, 16) or self.samples not in (1, 3) or self.bits < 1:
            raise Unreadable("unsupported_pixels", "The header does not describe 8- or 16-bit pixels.")
        self.dtype = np.dtype(f"u{allocated // 8}")
        high_bit = integer(dataset, "HighBit")
        self.low_bit = high_bit + 1 - self.bits if self.bits <= high_bit < allocated else 0
        self.values = header.rows * header.columns * self.samples

    @property
    def range(self) -> tuple[int, int]:
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return lowest, lowest + 2**self.bits - 1


def read_frame(path: Path, header: Header, index: int = 0, halvings: int = 0) -> Pixels:
    """Stored values as (rows, columns) or (rows, columns, 3). Lossy JPEG's YBR is left as YBR.

    With `halvings`, JPEG 2000 may come back that many times halved, which skips most of its work.
    """
    layout = Layout(header)
    syntax = uid.UID(header.transfer_syntax)
    if syntax not in (*TRANSFER_SYNTAXES, uid.DeflatedExplicitVRLittleEndian):
        name = f" ({syntax.name})" if syntax.keyword else ""
        raise Unreadable("unsupported_syntax", f"The image's transfer syntax cannot be decoded{name}.")
    assert header.pixels_at
    element, position = header.pixels_at
    with open_dicom(path, inflate_at_most=MAX_INFLATED_BYTES) as file:
        stream = file.scanner.stream
        stream.seek(position)
        length = file.scanner.pass_value(element)
        stream.seek(position)
        if element.length != UNDEFINED:
            return _stored_bits(_native(stream, length, layout, index, syntax), layout)
        fragments = stream.read(length)
    try:
        return _decode(get_frame(fragments, index, number_of_frames=header.frames), syntax, layout, halvings)
    except Refusal:
        raise
    except Exception as error:  # Each codec has its own errors.
        raise Unreadable("undecodable", "The compressed pixel data is damaged.") from error


def _native(stream: Any, length: int, layout: Layout, index: int, syntax: uid.UID) -> Pixels:
    subsampled = layout.photometric == "YBR_FULL_422" and layout.samples == 3 and length < layout.values
    values = np.empty(layout.values * 2 // 3 if subsampled else layout.values, layout.dtype)
    if (index + 1) * values.nbytes > length or (subsampled and values.size % 4):
        raise truncated()
    stream.seek(index * values.nbytes, io.SEEK_CUR)
    stream.readinto(values)
    if syntax == uid.ExplicitVRBigEndian:
        values.byteswap(inplace=True)
    if subsampled:
        return _shaped(values.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]], layout, planar=False)
    return _shaped(values, layout, layout.planar)


def _shaped(values: Pixels, layout: Layout, planar: bool) -> Pixels:
    if layout.samples == 1:
        return values.reshape(layout.shape)
    return np.moveaxis(values.reshape(3, *layout.shape), 0, 2) if planar else values.reshape(*layout.shape, 3)


def _decode(data: bytes, syntax: uid.UID, layout: Layout, halvings: int) -> Pixels:
    # Decoders write into this and refuse a stream that claims more, so memory is bound by the header.
    room: Any = np.empty(2 * layout.values, np.uint8).data
    if syntax == uid.RLELossless:
        values = np.frombuffer(imagecodecs.dicomrle_decode(data, layout.dtype, out=room), layout.dtype)
        return _stored_bits(_shaped(values[: layout.values].copy(), layout, planar=True), layout)
    if data.rfind(END_OF_CODESTREAM) < len(data.rstrip(b"\0")) / 2:
        # JPEG decoders would fill the missing part with grey.
        raise truncated()
    if syntax in uid.JPEG2000TransferSyntaxes:
        image = Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(data))
        _check_shape((image.height, image.width), layout)
        if halvings and (reduced := _reduced(image, data, layout, halvings)) is not None:
            return reduced
        pixels = imagecodecs.jpeg2k_decode(data)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data, out=room)
    else:
        # Naming one space for both turns conversion off: the stream's own guess is often wrong in DICOM.
        space = "RGB" if layout.samples == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space, out=room)
    if pixels.shape == (3, *layout.shape):
        pixels = np.moveaxis(pixels, 0, 2)
    _check_shape(pixels.shape[:2], layout)
    if syntax in LOSSY and (pixels.dtype.kind == "i") == layout.signed:
        return _clipped(pixels, layout)
    return _stored_bits(pixels.astype(layout.dtype, copy=False), layout)


def _check_shape(shape: tuple[int, ...], layout: Layout) -> None:
    if shape != layout.shape:
        raise Unreadable("undecodable", "The compressed image's size is not the one in the header.")


def _reduced(image: Image.Image, data: bytes, layout: Layout, halvings: int) -> Pixels | None:
    """None where only a full decode is right. Pillow, because imagecodecs cannot stop early."""
    stream: dict[str, Any] = get_j2k_parameters(data)
    if image.mode not in ("L", "I;16") or stream.get("is_signed") != layout.signed or layout.low_bit:
        return None
    step = 2**halvings
    # Pillow rounds the reduced size to the nearest, where the decoder rounds it up.
    image._size = (-(-image.width // step) * step, -(-image.height // step) * step)
    image.reduce = halvings  # type: ignore[assignment, method-assign]
    try:
        image.load()
    except OSError:  # The stream has fewer resolutions than that.
        return None
    values = np.asarray(image)
    # Pillow scales to its full range and makes signed values unsigned.
    pixels = (values >> (8 * values.itemsize - stream["precision"])).astype(np.float32)
    pixels -= 2 ** (stream["precision"] - 1) * layout.signed
    if np.abs(pixels).max() > 1.25 * layout.range[1]:  # The unused bits hold data.
        return None
    # The wavelet samples each block at its first pixel, where halving averages to its centre.
    to_centre = np.array([step + 1, step - 1], np.float32) / (2 * step)
    centred = cv2.sepFilter2D(
        pixels, -1, to_centre, to_centre, anchor=(0, 0), borderType=cv2.BORDER_REPLICATE
    )
    return _clipped(np.rint(centred[: layout.shape[0] // step, : layout.shape[1] // step]), layout)


def _clipped(pixels: Pixels, layout: Layout) -> Pixels:
    """Ringing can overshoot the stored range, and masking would wrap it from white to black."""
    return np.clip(pixels, *layout.range).astype(f"{'i' if layout.signed else 'u'}{layout.dtype.itemsize}")


def _stored_bits(pixels: Pixels, layout: Layout) -> Pixels:
    """Drops the unused bits, which can hold overlays, and extends the sign. Works in place."""
    unused = 8 * pixels.itemsize - layout.bits
    if layout.low_bit:
        pixels >>= layout.low_bit
    if layout.signed:
        pixels = pixels.view(f"i{pixels.itemsize}")
        if unused:
            pixels <<= unused
            pixels >>= unused
    elif unused:
        pixels &= layout.range[1]
    return pixels
