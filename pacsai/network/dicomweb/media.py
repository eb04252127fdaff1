"""Media types as DICOMweb clients really write them."""

import re
from dataclasses import dataclass

from flask import request
from werkzeug.http import parse_list_header, parse_options_header


@dataclass(frozen=True)
class Media:
    type: str
    parameters: dict[str, str]

    @classmethod
    def parse(cls, header: str) -> Media:
        # Many clients leave out the quotes that type=application/dicom, or a boundary holding "=", needs.
        name, parameters = parse_options_header(re.sub(r'(;\s{0,8}[\w-]+=)([^\s;"]+)', r'\1"\2"', header))
        return cls(name.lower(), parameters)

    def matches(self, media_type: str) -> bool:
        return self.type in ("*/*", media_type.partition("/")[0] + "/*", media_type)

    def holds(self, part_type: str) -> bool:
        """Whether this takes in a multipart body whose parts are of that type."""
        parts = Media(self.parameters.get("type", "*/*").lower(), {})
        return self.matches("multipart/related") and parts.matches(part_type)

    @property
    def quality(self) -> float:
        quality = self.parameters.get("q", "")
        return float(quality) if re.fullmatch(r"[01](\.\d*)?", quality) else 1.0


def acceptable() -> list[Media]:
    """What the request accepts, best first."""
    header = request.args.get("accept") or request.headers.get("Accept") or "*/*"
    offers = (Media.parse(item) for item in parse_list_header(header))
    return sorted((media for media in offers if media.quality), key=lambda media: -media.quality)
