"""The DICOM JSON model, PS3.18 annex F."""

from typing import Any

from pydicom.datadict import dictionary_VR, tag_for_keyword

JsonDataset = dict[str, dict[str, Any]]


def json_tag(keyword: str) -> str:
    return f"{tag_for_keyword(keyword):08X}"


def json_dataset(**values: Any) -> JsonDataset:
    """pydicom's own encoder is slow, and refuses a sloppy value."""
    dataset = {}
    for keyword, value in values.items():
        element: dict[str, Any] = {"vr": dictionary_VR(keyword)}
        if element["vr"] == "PN" and value:
            groups = zip(("Alphabetic", "Ideographic", "Phonetic"), value.split("="), strict=False)
            value = {group: name for group, name in groups if name}
        if value or value == 0:
            element["Value"] = value if isinstance(value, list) else [value]
        dataset[json_tag(keyword)] = element
    return dataset


def json_values(dataset: Any, keyword: str) -> list[Any]:
    """An attribute's values in a peer's answer, whatever shape that answer has."""
    element = dataset.get(json_tag(keyword)) if isinstance(dataset, dict) else None
    values = element.get("Value") if isinstance(element, dict) else None
    return values if isinstance(values, list) else []
