"""Data sets as already-encoded elements, joined with `|`.

Building and writing a whole object with highdicom costs more than running the networks, and nearly all
of it is the same for every image. So highdicom builds each fixed part once, and the bytes are kept.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian

from pacsai.config.kinds import ResultKind
from pacsai.radiograph.syntaxes import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION

#: Tag to the whole element in Explicit VR Little Endian, with text in UTF-8.
Elements = dict[int, bytes]

UTF_8 = "ISO_IR 192"


@dataclass(frozen=True)
class ResultObject:
    kind: ResultKind
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    modality: str
    series_description: str
    series_number: int
    rows: int | None
    columns: int | None
    filename: str
    #: A whole Part 10 file.
    data: bytes = field(repr=False)
    instance_number: int = 1
    transfer_syntax: str = str(ExplicitVRLittleEndian)


def pack(source: Iterable[DataElement] = (), /, **attributes: Any) -> Elements:
    """Encodes a data set, and attributes by keyword. A patient's ID goes in as it came, valid or not."""
    named = (
        DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE)
        for keyword, value in attributes.items()
    )
    packed = {}
    for element in (*source, *named):
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        write_data_element(buffer, element, UTF_8)
        packed[int(element.tag)] = buffer.getvalue()
    return packed


def filled(**attributes: Any) -> Elements:
    """Only the attributes that have a value."""
    return pack(**{keyword: value for keyword, value in attributes.items() if value})


def sequence(keyword: str, *items: Elements) -> Elements:
    bodies = (b"".join(_in_order(item)) for item in items)
    return bulk(
        keyword, "SQ", b"".join(struct.pack("<HHL", 0xFFFE, 0xE000, len(body)) + body for body in bodies)
    )


def bulk(keyword: str, vr: str, value: Any) -> Elements:
    """An element with a 32-bit length, from any contiguous buffer."""
    tag, length = Tag(keyword), memoryview(value).nbytes
    head = struct.pack("<HH2s2xL", tag.group, tag.element, vr.encode(), length + length % 2)
    return {int(tag): b"".join((head, value, bytes(length % 2)))}


def unsigned_short(elements: Elements, keyword: str) -> int | None:
    element = elements.get(Tag(keyword))
    return int.from_bytes(element[-2:], "little") if element else None


def part10(elements: Elements, sop_class_uid: str, sop_instance_uid: str) -> bytes:
    meta = _in_order(
        pack(
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=sop_class_uid,
            MediaStorageSOPInstanceUID=sop_instance_uid,
            TransferSyntaxUID=ExplicitVRLittleEndian,
            ImplementationClassUID=IMPLEMENTATION_CLASS_UID,
            ImplementationVersionName=IMPLEMENTATION_VERSION,
        )
    )
    length = pack(FileMetaInformationGroupLength=sum(map(len, meta)))
    return b"".join((bytes(128), b"DICM", *length.values(), *meta, *_in_order(elements)))


def _in_order(elements: Elements) -> list[bytes]:
    return [elements[tag] for tag in sorted(elements)]


def as_dataset(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
