"""Finds the elements of a DICOM file without trusting its lengths, nesting or compression.

pydicom converts the values, but its own reader inflates without limit, recurses without limit
and returns half a file without complaint.
"""

import io
import logging
import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom import Dataset, config, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from pacsai.config import rules
from pacsai.errors import Unreadable
from pacsai.radiograph.values import text

# pydicom quotes an invalid value, which may be a name or an ID, in its warnings and its log.
config.settings.reading_validation_mode = config.IGNORE
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").disabled = True

UNDEFINED = 0xFFFFFFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
PIXEL_DATA = 0x7FE00010
#: Larger values are documents, waveforms or private blobs. They are passed over, not loaded.
LARGEST_KEPT_VALUE = 4 * rules.MIB
VRS = {vr.value.encode(): vr.value for vr in STANDARD_VR}


def truncated() -> Unreadable:
    return Unreadable("truncated", "The file is cut short.")


def malformed() -> Unreadable:
    return Unreadable("malformed", "The file's DICOM structure is damaged.")


def too_large(what: str, limit: int) -> Unreadable:
    return Unreadable("too_large", f"{what} is over the limit of {limit // rules.MIB} MiB.")


class Element(NamedTuple):
    tag: int
    vr: str | None
    length: int


class Scanner:
    """Walks a stream of elements in time proportional to their number, and in constant memory."""

    def __init__(self, stream: BinaryIO, little_endian: bool = True) -> None:
        self.stream = stream
        self.little_endian = little_endian
        self._order = "<" if little_endian else ">"
        self._elements = 0
        start = stream.tell()
        self.size = stream.seek(0, os.SEEK_END)
        stream.seek(start)

    def peek(self, count: int) -> bytes:
        data = self.stream.read(count)
        self.stream.seek(-len(data), os.SEEK_CUR)
        return data

    def looks_implicit(self) -> bool:
        """Files often name one encoding and use the other."""
        return self.peek(6)[4:] not in VRS

    def element(self, implicit: bool) -> Element:
        self._elements += 1
        if self._elements > rules.MAX_ELEMENTS:
            raise Unreadable("too_many_elements", f"The file has over {rules.MAX_ELEMENTS:,} elements.")
        head = self._read(8)
        group, number, length = struct.unpack(self._order + "HHL", head)
        vr = None if implicit or group == 0xFFFE else VRS.get(head[4:6])
        if vr in EXPLICIT_VR_LENGTH_32:
            (length,) = struct.unpack(self._order + "L", self._read(4))
        elif vr:
            (length,) = struct.unpack(self._order + "H", head[6:])
        return Element(group << 16 | number, vr, length)

    def pass_value(self, element: Element, depth: int = 0) -> int:
        """Checks the value and moves past it. Returns its length, less any closing delimiter."""
        start = self.stream.tell()
        if element.length == UNDEFINED:
            self._pass_items(element, None, depth + 1)
            return self.stream.tell() - start - 8
        end = start + element.length
        if end > self.size:
            raise truncated()
        if element.length >= 8 and self._holds_items(element):
            try:
                self._pass_items(element, end, depth + 1)
            except Unreadable as fault:
                # Its length is known, so a damaged sequence need not cost the image.
                if fault.code not in ("truncated", "malformed"):
                    raise
        self.stream.seek(end)
        return element.length

    def _holds_items(self, element: Element) -> bool:
        if element.vr in (None, "UN") and element.tag != PIXEL_DATA:
            return self.peek(4) == b"\xfe\xff\x00\xe0"
        return element.vr == "SQ"

    def _pass_items(self, parent: Element, end: int | None, depth: int) -> None:
        if depth > rules.MAX_SEQUENCE_DEPTH:
            raise Unreadable("too_deep", f"Sequences are nested over {rules.MAX_SEQUENCE_DEPTH} deep.")
        while end is None or self.stream.tell() < end:
            item = self.element(implicit=True)
            if item.tag == SEQUENCE_END:
                return
            if item.tag != ITEM:
                raise malformed()
            if parent.tag == PIXEL_DATA or parent.vr in ("OB", "OW"):
                self.pass_value(item._replace(vr="OB"), depth)
                continue
            item_end = None if item.length == UNDEFINED else self.stream.tell() + item.length
            implicit = parent.vr is None or self.looks_implicit()
            while item_end is None or self.stream.tell() < item_end:
                element = self.element(implicit)
                if element.tag == ITEM_END:
                    break
                self.pass_value(element, depth)

    def dataset(self, only_group: bytes = b"") -> tuple[Dataset, Element | None]:
        """The top-level elements, still unconverted. Stops at the pixels' value and returns their element."""
        implicit = self.looks_implicit()
        elements = {}
        kept = 0
        pixels = None
        while self.stream.tell() < self.size and (not only_group or self.peek(2) == only_group):
            element = self.element(implicit)
            if element.tag == PIXEL_DATA:
                pixels = element
                break
            start = self.stream.tell()
            length = self.pass_value(element)
            if length > LARGEST_KEPT_VALUE:
                continue
            if (kept := kept + length) > rules.MAX_HEADER_BYTES:
                raise too_large("The header", rules.MAX_HEADER_BYTES)
            end = self.stream.tell()
            self.stream.seek(start)
            value = self._read(end - start)[:length]
            tag, vr = BaseTag(element.tag), "SQ" if element.length == UNDEFINED else element.vr
            elements[tag] = RawDataElement(tag, vr, length, value, start, not element.vr, self.little_endian)
        return Dataset(elements), pixels  # type: ignore[arg-type]

    def _read(self, count: int) -> bytes:
        if len(data := self.stream.read(count)) < count:
            raise truncated()
        return data


@dataclass(frozen=True)
class OpenFile:
    meta: Dataset
    syntax: uid.UID
    dataset_offset: int
    #: Positioned at the start of the data set.
    scanner: Scanner


@contextmanager
def open_dicom(path: Path, inflate_at_most: int) -> Iterator[OpenFile]:
    """A Part 10 file, one without a preamble, or a bare data set."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise Unreadable("cannot_open", f"The file cannot be opened: {error.strerror}.") from None
    with stream:
        scanner = Scanner(stream)
        if scanner.size > rules.MAX_OBJECT_BYTES:
            raise too_large("The file", rules.MAX_OBJECT_BYTES)
        _pass_preamble(scanner)
        meta, _ = scanner.dataset(only_group=b"\x02\x00")
        syntax = uid.UID(text(meta, "TransferSyntaxUID") or _syntax_of_bare_dataset(scanner))
        offset = stream.tell()
        if syntax != uid.DeflatedExplicitVRLittleEndian:
            yield OpenFile(meta, syntax, offset, Scanner(stream, syntax != uid.ExplicitVRBigEndian))
            return
        inflated = Scanner(_inflate(stream, inflate_at_most))
        try:
            yield OpenFile(meta, syntax, offset, inflated)
        except Unreadable as fault:
            if fault.code == "truncated" and inflated.size >= inflate_at_most:
                raise too_large("The inflated file", inflate_at_most) from None
            raise


def _pass_preamble(scanner: Scanner) -> None:
    start = scanner.peek(132)
    if start[128:] == b"DICM":
        scanner.stream.seek(132)
    elif start[:4] == b"DICM":
        scanner.stream.seek(4)
    elif start[:2] not in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        raise Unreadable("not_dicom", "The file is not DICOM." if start else "The file is empty.")


def _syntax_of_bare_dataset(scanner: Scanner) -> str:
    if scanner.looks_implicit():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRBigEndian if scanner.peek(2) == b"\x00\x08" else uid.ExplicitVRLittleEndian


def _inflate(stream: BinaryIO, limit: int) -> BinaryIO:
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    try:
        while inflated.tell() < limit and not inflater.eof and (chunk := stream.read(16 * 1024)):
            inflated.write(inflater.decompress(chunk, limit - inflated.tell()))
    except zlib.error:
        raise malformed() from None
    inflated.seek(0)
    return inflated
