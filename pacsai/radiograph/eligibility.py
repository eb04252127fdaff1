"""The header rules. Reasons never quote the header, because they are logged."""

import re
import unicodedata

from pydicom.uid import UID, DigitalXRayImageStorageForProcessing

from pacsai.config.rules import MIN_SIDE, HeaderRules
from pacsai.errors import NotForUs, Unsuitable
from pacsai.radiograph.header import Header
from pacsai.radiograph.syntaxes import IMAGE_CLASSES
from pacsai.radiograph.values import text


def check_header(header: Header, rules: HeaderRules) -> None:
    """Quiet skips come first, so that a child's lateral sends no notice to the PACS."""
    _check_meant_for_us(header, rules)
    if header.age_years is not None and header.age_years < rules.minimum_age:
        raise Unsuitable("too_young", f"The patient is under the minimum age of {rules.minimum_age:g} years.")
    shorter, longer = sorted((header.rows, header.columns))
    if shorter and (longer < MIN_SIDE or shorter < MIN_SIDE / 2):
        raise Unsuitable("too_small", f"The image is too small: {MIN_SIDE} pixels across is the least.")


def check_series(modality: str, body_part: str, rules: HeaderRules) -> None:
    """The rules that a C-FIND answer is enough for."""
    if _words(modality) and rules.modalities and _words(modality) not in map(_words, rules.modalities):
        raise NotForUs("modality", "Its Modality is not one of those that are analysed.")
    part, wanted = "".join(_words(body_part)), ["".join(_words(each)) for each in rules.body_parts]
    if part and wanted and not any(each in part for each in wanted):
        raise NotForUs("body_part", "Its Body Part Examined is not the chest.")


def _check_meant_for_us(header: Header, rules: HeaderRules) -> None:
    if header.own_result:
        raise NotForUs("own_result", "This is one of the node's own results.")
    if header.sop_class_uid and header.sop_class_uid not in IMAGE_CLASSES:
        sop_class = UID(header.sop_class_uid)
        kind = f" ({sop_class.name})" if sop_class.keyword else ""
        raise NotForUs("not_a_radiograph", f"The object is not a radiograph{kind}.")

    check_series(header.modality, header.body_part, rules)

    view = _words(header.view)
    # "PA and LAT" names the examination, not this image, so the pixels must decide.
    names_both = {"AP", "PA"} & set(view) and {"LAT", "LATERAL"} & set(view)
    refused = (" ".join(_words(each)) for each in rules.refused_views)
    if view and not names_both and any(f" {each} " in f" {' '.join(view)} " for each in refused):
        raise NotForUs("view", "Its View Position is not a frontal view.")

    raw = header.sop_class_uid == DigitalXRayImageStorageForProcessing
    if rules.refuse_for_processing and (
        raw or "PROCESSING" in _words(text(header.dataset, "PresentationIntentType"))
    ):
        raise NotForUs(
            "for_processing", "It is a raw detector image (for processing), not meant for display."
        )
    if rules.refuse_multiframe and header.frames > 1:
        raise NotForUs("multiframe", "It has several frames.")


def _words(written: str) -> list[str]:
    letters = (
        each for each in unicodedata.normalize("NFKD", written.upper()) if not unicodedata.combining(each)
    )
    return re.findall(r"[^\W_]+", "".join(letters))
