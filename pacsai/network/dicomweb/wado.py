"""WADO-RS: instances, metadata, frames and rendered pictures."""

import itertools
import math
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from flask import Response, abort, request
from pydicom import uid
from pydicom.encaps import get_frame
from werkzeug.exceptions import NotAcceptable

from pacsai.errors import Refusal
from pacsai.network.dicomweb import context
from pacsai.network.dicomweb.context import Found
from pacsai.network.dicomweb.decoder import Decoder, Rendering
from pacsai.network.dicomweb.media import acceptable
from pacsai.network.dicomweb.metadata import describe
from pacsai.network.dicomweb.multipart import BLOCK_BYTES, write_parts
from pacsai.radiograph.header import Header, read_header
from pacsai.radiograph.parser import UNDEFINED, malformed, truncated
from pacsai.radiograph.values import integer, text
from pacsai.storage.store import Store

MAX_FRAMES = 1000
MAX_VIEWPORT = 8192
THUMBNAIL = (128, 128)

_DICOM = "application/dicom"
_OCTETS = "application/octet-stream"
_PICTURES = {"image/jpeg": ".jpg", "image/png": ".png"}
#: PS3.18 table 8.7.3-5.
_COMPRESSED = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "image/jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "image/jls"),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "image/jp2"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "image/jphc"),
    uid.RLELossless: "image/dicom-rle",
}
_PLAIN = uid.ExplicitVRLittleEndian

Part = tuple[str, Iterable[bytes]]


class Wado:
    def __init__(self, store: Store, decoder: Decoder) -> None:
        self._store = store
        self._decoder = decoder

    def instances(self, **uids: str) -> Response:
        found = context.retrieve(self._store, uids)
        wanted = acceptable()
        alone = "instance" in uids and bool(wanted) and wanted[0].type == _DICOM
        syntaxes = [
            media.parameters.get("transfer-syntax", _PLAIN)
            for media in wanted
            if (media.type == _DICOM if alone else media.holds(_DICOM))
        ]
        if not all({"*", _PLAIN, each.transfer_syntax_uid} & set(syntaxes) for each in found):
            abort(406, f'Accept multipart/related; type="{_DICOM}", with transfer-syntax * or {_PLAIN}.')
        parts = (self._instance(each, syntaxes, must_convert=len(found) == 1) for each in found)
        if alone:
            content_type, content = next(parts)
            return Response(content, content_type=content_type)
        return _multipart(_DICOM, parts)

    def _instance(self, found: Found, syntaxes: list[str], must_convert: bool) -> Part:
        path, held = context.file_of(self._store, found), uid.UID(found.transfer_syntax_uid)
        if not ({"*", held} & set(syntaxes) and _is_part_10(path)):
            try:
                converted = self._decoder.run("explicit_little_endian", path)
                return f"{_DICOM}; transfer-syntax={_PLAIN}", _blocks(converted)
            except Refusal:
                # Among others it goes as it is, rightly labelled: to leave it out would hide it.
                if must_convert:
                    raise
        return f"{_DICOM}; transfer-syntax={held}" if held.keyword else _DICOM, _blocks(path.open("rb"))

    def metadata(self, **uids: str) -> Response:
        context.require_json()
        found = context.retrieve(self._store, uids)
        urls = [
            context.retrieve_url(each.study_instance_uid, each.series_instance_uid, each.sop_instance_uid)
            for each in found
        ]

        def body() -> Iterator[str]:
            for index, (each, url) in enumerate(zip(found, urls, strict=True)):
                header = read_header(context.file_of(self._store, each))
                yield ("," if index else "[") + context.encode_json(describe(header, url))
            yield "]"

        return Response(body(), content_type=context.DICOM_JSON)

    def frames(self, numbers: str, **uids: str) -> Response:
        path, header = self._image(uids)
        indices = _indices(numbers, header)
        if compressed := _wanted_compression(header):
            content_type = f"{compressed}; transfer-syntax={header.transfer_syntax}"
            parts = ((content_type, [_compressed_frame(path, header, index)]) for index in indices)
            return _multipart(compressed, parts)
        content_type = f"{_OCTETS}; transfer-syntax={_PLAIN}"
        return _multipart(_OCTETS, ((content_type, self._frame(path, header, index)) for index in indices))

    def bulkdata(self, **uids: str) -> Response:
        """The pixel data. Every other value is inline in the metadata."""
        path, header = self._image(uids)
        if _wanted_compression(header):
            return self.frames(",".join(map(str, range(1, min(header.frames, MAX_FRAMES + 1) + 1))), **uids)
        if _is_native(header):
            assert header.pixels_at
            content = _range(path, header, 0, header.pixels_at[0].length)
        else:
            first = self._frame(path, header, 0)
            rest = (block for index in range(1, header.frames) for block in self._frame(path, header, index))
            content = itertools.chain(first, rest)
        return _multipart(_OCTETS, iter([(f"{_OCTETS}; transfer-syntax={_PLAIN}", content)]))

    def _frame(self, path: Path, header: Header, index: int) -> Iterator[bytes]:
        samples = integer(header.dataset, "SamplesPerPixel", 1)
        if text(header.dataset, "PhotometricInterpretation") == "YBR_FULL_422":
            samples = 2
        bits = header.rows * header.columns * samples * integer(header.dataset, "BitsAllocated")
        if _is_native(header) and bits > 0 and bits % 8 == 0:
            return _range(path, header, index * bits // 8, bits // 8)
        return _blocks(self._decoder.run("frame", path, index))

    def rendered(self, numbers: str = "1", viewport: tuple[int, int] | None = None, **uids: str) -> Response:
        path, header = self._image(uids)
        indices = _indices(numbers, header)
        offers = (kind for media in acceptable() for kind in _PICTURES if media.matches(kind))
        kind = next(offers, None)
        if kind is None or len(indices) > 1:
            abort(406, f"One frame at a time is rendered, as {' or '.join(_PICTURES)}.")
        rendering = Rendering(_PICTURES[kind], _quality(), _viewport() or viewport, _window())
        return Response(_blocks(self._decoder.run("rendered", path, indices[0], rendering)), mimetype=kind)

    def thumbnail(self, numbers: str = "1", **uids: str) -> Response:
        return self.rendered(numbers, THUMBNAIL, **uids)

    def _image(self, uids: dict[str, str]) -> tuple[Path, Header]:
        """The instance, or the first picture of the study or series."""
        for found in context.retrieve(self._store, uids):
            path = context.file_of(self._store, found)
            if (header := read_header(path)).has_pixels:
                return path, header
        raise NotAcceptable("There is no pixel data here. Retrieve the instance, or its metadata.")


def _multipart(part_type: str, parts: Iterator[Part]) -> Response:
    # The first part is made now, while its failure can still be a status. A later one cuts the body short.
    content_type, body = write_parts(part_type, itertools.chain([next(parts)], parts))
    return Response(body, content_type=content_type)


def _blocks(file: BinaryIO, length: float = math.inf) -> Iterator[bytes]:
    with file:
        while block := file.read(int(min(length, BLOCK_BYTES))):
            length -= len(block)
            yield block


def _range(path: Path, header: Header, start: int, length: int) -> Iterator[bytes]:
    assert header.pixels_at
    element, position = header.pixels_at
    if start + length > min(element.length, path.stat().st_size - position):
        raise truncated()
    file = path.open("rb")
    file.seek(position + start)
    return _blocks(file, length)


def _is_part_10(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _is_encapsulated(header: Header) -> bool:
    return header.pixels_at is not None and header.pixels_at[0].length == UNDEFINED


def _is_native(header: Header) -> bool:
    """Whether the file's own bytes are what a client expects."""
    return header.transfer_syntax in (_PLAIN, uid.ImplicitVRLittleEndian) and not _is_encapsulated(header)


def _compressed_frame(path: Path, header: Header, index: int) -> bytes:
    assert header.pixels_at
    with path.open("rb") as file:
        file.seek(header.pixels_at[1])
        try:
            return get_frame(file, index, number_of_frames=header.frames)
        except ValueError, struct.error:
            raise malformed() from None


def _wanted_compression(header: Header) -> str | None:
    """The media type of the frames as they are held, or None if the client wants them uncompressed."""
    held = _COMPRESSED.get(uid.UID(header.transfer_syntax)) if _is_encapsulated(header) else None
    for media in acceptable():
        syntax = media.parameters.get("transfer-syntax")
        as_held = syntax in ("*", header.transfer_syntax)
        if held and as_held and (media.holds(held) or media.holds(_OCTETS)):
            return held
        if media.holds(_OCTETS) and (as_held or syntax in (None, _PLAIN)):
            return None
        if held and syntax is None and media.holds(held):
            return held
    raise NotAcceptable(f'Accept multipart/related; type="{_OCTETS}", with transfer-syntax * or {_PLAIN}.')


def _indices(numbers: str, header: Header) -> list[int]:
    if not re.fullmatch(rf"[0-9]{{1,9}}(,[0-9]{{1,9}}){{0,{MAX_FRAMES - 1}}}", numbers):
        abort(400, f"Frames are up to {MAX_FRAMES} numbers from 1, with commas between.")
    indices = [int(number) - 1 for number in numbers.split(",")]
    if not all(0 <= index < header.frames for index in indices):
        abort(404, f"The instance has frames 1 to {header.frames}.")
    return indices


def _quality() -> int:
    value = request.args.get("quality", "90")
    if not re.fullmatch(r"[1-9][0-9]?|100", value):
        abort(400, "quality is a whole number from 1 to 100.")
    return int(value)


def _viewport() -> tuple[int, int] | None:
    if "viewport" not in request.args:
        return None
    size = re.fullmatch(r"([1-9][0-9]{0,4}),([1-9][0-9]{0,4})", request.args["viewport"])
    if not size or max(map(int, size.groups())) > MAX_VIEWPORT:
        abort(400, f"viewport is WIDTH,HEIGHT, each from 1 to {MAX_VIEWPORT}. Regions are not supported.")
    return int(size[1]), int(size[2])


def _window() -> tuple[float, float, str] | None:
    if "window" not in request.args:
        return None
    number = r"[0-9]{1,9}(?:\.[0-9]{1,17})?"
    window = re.fullmatch(
        rf"(-?{number}),({number})(?:,(linear|linear-exact|sigmoid))?", request.args["window"]
    )
    if not window or float(window[2]) <= (window[3] in (None, "linear")):
        abort(400, "window is CENTER,WIDTH,FUNCTION, where FUNCTION is linear, linear-exact or sigmoid.")
    return float(window[1]), float(window[2]), (window[3] or "linear").upper().replace("-", "_")
