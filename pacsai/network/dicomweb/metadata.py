"""A stored object's header as DICOM JSON."""

import json
from collections.abc import Iterable
from contextlib import suppress

from pydicom import Dataset

from pacsai.network.dicomweb.model import JsonDataset, json_dataset
from pacsai.radiograph.header import Header

_CHARACTER_SET = 0x00080005


def describe(header: Header, instance_url: str) -> JsonDataset:
    described = to_json(header.dataset) | json_dataset(
        SpecificCharacterSet="ISO_IR 192",
        AvailableTransferSyntaxUID=header.transfer_syntax,
        RetrieveURL=instance_url,
    )
    if header.has_pixels:
        wide = header.dataset.get("BitsAllocated") not in (1, 8)
        described["7FE00010"] = {"vr": "OW" if wide else "OB", "BulkDataURI": f"{instance_url}/bulkdata"}
    return described


def to_json(dataset: Dataset, tags: Iterable[int] | None = None) -> JsonDataset:
    """An element that breaks its VR's rules is left out, so that one sloppy value cannot hide an image."""
    described = {}
    for tag in dataset.keys() if tags is None else tags:
        is_group_length = tag & 0xFFFF == 0
        if tag in dataset and tag != _CHARACTER_SET and not is_group_length:
            with suppress(Exception):
                element = dataset[tag]
                if element.VR == "SQ":
                    value = {"vr": "SQ", "Value": [to_json(item) for item in element.value]}
                else:
                    value = element.to_json_dict(None, 0)
                    json.dumps(value, allow_nan=False)
                described[f"{tag:08X}"] = value
    return described
