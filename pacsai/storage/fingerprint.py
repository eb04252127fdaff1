"""Tells the same image, sent again, from a corrected one under the same UID."""

from pathlib import Path

from pydicom import Dataset, Sequence
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from xxhash import xxh3_128

from pacsai.radiograph.header import Header

#: Identity, patient, acquisition, geometry, pixel description and presentation.
GROUPS = {0x0008, 0x0010, 0x0018, 0x0020, 0x0028, 0x2050}
#: What an archive adds or updates as it files and forwards an image.
HOUSEKEEPING = {
    *(0x00080012, 0x00080013, 0x00080014),  # Instance creation
    *(0x00080054, 0x00080056, 0x00081190),  # Where to retrieve it
    *(0x00080061, 0x00080062, *range(0x00201200, 0x0020120A)),  # What else is in the study
    0x0018A001,  # Contributing equipment
}


def fingerprint(path: Path, header: Header) -> str:
    """Not cryptographic: a sender who forged a match could only suppress an image of their own UID."""
    digest = xxh3_128(header.view.encode())
    _add(digest, header.dataset)
    with path.open("rb", buffering=0) as file:
        file.seek(header.pixels_at[1] if header.pixels_at else header.dataset_offset)
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def _add(digest: xxh3_128, dataset: Dataset) -> None:
    for element in dataset.elements():
        tag = element.tag
        if tag >> 16 not in GROUPS or tag & 0xFFFF == 0 or tag in HOUSEKEEPING:
            continue
        value = element.value or b""
        if isinstance(value, Sequence) or (dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ"):
            # Their bytes depend on the transfer syntax, and only the lookup tables change what we see.
            if tag >> 16 != 0x0028:
                continue
            if isinstance(value, Sequence):
                for item in value:
                    _add(digest, item)
                continue
        digest.update(tag.to_bytes(4) + (value if isinstance(value, bytes) else repr(value).encode()))
