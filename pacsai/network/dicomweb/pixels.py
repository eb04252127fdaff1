"""The decoder's child process: frames, conversions and rendered pictures. `serve` never imports this."""

import io
import resource
import signal
import sys
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, convert_color_space
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian

from pacsai.config.rules import MAX_INFLATED_BYTES, MAX_PIXELS
from pacsai.errors import Refusal, Unreadable
from pacsai.network.dicomweb.decoder import IDLE_SECONDS, MAX_MEMORY_BYTES, MAX_SECONDS, Rendering
from pacsai.radiograph.decoding import Layout, Pixels, read_frame
from pacsai.radiograph.display import halvings
from pacsai.radiograph.header import Header, read_header
from pacsai.radiograph.parser import UNDEFINED, open_dicom, too_large, truncated
from pacsai.radiograph.tone import Tone, Window
from pacsai.radiograph.values import integer

_WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


def frame(path: Path, index: int) -> bytes:
    """Uncompressed and little-endian."""
    header = read_header(path)
    if _is_binary(header):
        return np.packbits(_bits(path, header, index), bitorder="little").tobytes()
    return _uncompressed(path, header, index)


def explicit_little_endian(path: Path) -> bytes:
    header = read_header(path)
    dataset = pydicom.dcmread(path, force=True)
    big_endian = header.transfer_syntax == ExplicitVRBigEndian
    for element in dataset.iterall():
        if big_endian and element.VR in _WORD_BYTES and element.value:
            element.value = np.frombuffer(element.value, f"u{_WORD_BYTES[element.VR]}").byteswap().tobytes()
    if header.pixels_at and header.pixels_at[0].length == UNDEFINED:
        layout = Layout(header)
        if header.frames * layout.values * layout.dtype.itemsize > MAX_INFLATED_BYTES:
            raise too_large("The uncompressed image", MAX_INFLATED_BYTES)
        for keyword in ("PixelData", "ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
            dataset.pop(keyword, None)
        frames = b"".join(_uncompressed(path, header, index) for index in range(header.frames))
        dataset.add_new("PixelData", "OW" if layout.dtype.itemsize == 2 else "OB", frames)
        dataset.HighBit = layout.bits - 1
        if layout.samples == 3:
            dataset.PhotometricInterpretation = "YBR_FULL" if _is_ybr(layout) else "RGB"
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPClassUID = UID(header.sop_class_uid)
    dataset.file_meta.MediaStorageSOPInstanceUID = UID(header.sop_instance_uid)
    converted = io.BytesIO()
    pydicom.dcmwrite(converted, dataset, enforce_file_format=True)
    return converted.getvalue()


def rendered(path: Path, index: int, rendering: Rendering) -> bytes:
    picture = _picture(path, read_header(path), index, rendering)
    if rendering.viewport:
        rows, columns = picture.shape[:2]
        scale = min(rendering.viewport[0] / columns, rendering.viewport[1] / rows)
        size = (max(1, round(columns * scale)), max(1, round(rows * scale)))
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    if picture.ndim == 3:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, rendering.quality] if rendering.extension == ".jpg" else []
    return cv2.imencode(rendering.extension, picture, options)[1].tobytes()


def _picture(path: Path, header: Header, index: int, rendering: Rendering) -> Pixels:
    if _is_binary(header):
        return 255 * _bits(path, header, index)
    layout = Layout(header)
    reduction = halvings(header, 2 * max(rendering.viewport)) if rendering.viewport else 0
    pixels = read_frame(path, header, index, reduction)
    if layout.photometric == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, header.dataset)
    if pixels.ndim == 3:
        pixels = (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
        return convert_color_space(pixels, "YBR_FULL", "RGB") if _is_ybr(layout) else pixels
    step = max(1, max(pixels.shape) // 96)
    tone = Tone.choose(header.dataset, layout, pixels[::step, ::step].ravel())
    if rendering.window:
        tone = replace(tone, voi=Window(*rendering.window))
    return tone.apply(np.ascontiguousarray(pixels))


def _uncompressed(path: Path, header: Header, index: int) -> bytes:
    pixels = read_frame(path, header, index)
    return (np.moveaxis(pixels, 2, 0) if pixels.ndim == 3 and Layout(header).planar else pixels).tobytes()


def _is_ybr(layout: Layout) -> bool:
    """JPEG 2000's own YBR_ICT and YBR_RCT are RGB again once decoded."""
    return layout.photometric.startswith("YBR_FULL")


def _is_binary(header: Header) -> bool:
    return integer(header.dataset, "BitsAllocated") == 1


def _bits(path: Path, header: Header, index: int) -> Pixels:
    """A segmentation's frames follow each other bit by bit, with no padding to a byte."""
    assert header.pixels_at
    element, position = header.pixels_at
    count = header.rows * header.columns
    first_byte, first_bit = divmod(index * count, 8)
    if element.length == UNDEFINED or count > MAX_PIXELS or (index + 1) * count > 8 * element.length:
        raise truncated()
    with open_dicom(path, inflate_at_most=MAX_INFLATED_BYTES) as file:
        file.scanner.stream.seek(position + first_byte)
        packed = np.frombuffer(file.scanner.stream.read(count // 8 + 2), np.uint8)
    bits = np.unpackbits(packed, bitorder="little")[first_bit : first_bit + count]
    return bits.reshape(header.rows, header.columns)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    cv2.setNumThreads(1)
    tasks = {task.__name__: task for task in (frame, explicit_little_endian, rendered)}
    pipe = Connection(int(sys.argv[1]))
    while pipe.poll(IDLE_SECONDS):
        task, source, arguments, output = pipe.recv()
        # Ends a hung decoder even when its parent has died.
        signal.alarm(2 * MAX_SECONDS)
        try:
            output.write_bytes(tasks[task](source, *arguments))
            pipe.send(None)
        except Refusal as refusal:
            pipe.send(refusal)
        except Exception as error:
            pipe.send(Unreadable("undecodable", f"The object cannot be converted ({type(error).__name__})."))
        signal.alarm(0)


if __name__ == "__main__":
    main()
