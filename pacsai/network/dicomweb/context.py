"""What the three DICOMweb services share: finding objects, the audit trail, URLs and JSON."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flask import Response, abort, g, request
from sqlalchemy import Row

from pacsai.network.dicomweb.media import acceptable
from pacsai.network.dicomweb.model import JsonDataset
from pacsai.storage import audit, catalogue
from pacsai.storage.catalogue import Level, Match
from pacsai.storage.store import Store

DICOM_JSON = "application/dicom+json"

#: The parts of a URL's path, and the columns they name.
_PATH = {"study": "study_instance_uid", "series": "series_instance_uid", "instance": "sop_instance_uid"}

Found = Row[*tuple[Any, ...]]


def path_matches(uids: dict[str, str]) -> list[Match]:
    def equal(uid: str) -> catalogue.Test:
        return lambda column: column == uid

    if not all(uid.isprintable() for uid in uids.values()):
        abort(400, "A UID in the path holds a control character.")
    return [Match(_PATH[part], equal(uid)) for part, uid in uids.items()]


def retrieve(store: Store, uids: dict[str, str]) -> Sequence[Found]:
    """The instances that the path names, oldest first, once the access is on record."""
    with store.db.read() as session:
        found = catalogue.search(session, Level.INSTANCE, path_matches(uids))[::-1]
        action = "retrieved by DICOMweb"
        unrecorded = [
            image_id
            for image_id in sorted({each.image_id for each in found})
            if not audit.just_recorded(session, _actor(), action, image_id)
        ]
    if not found:
        abort(404, "Nothing is held under these UIDs.")
    if unrecorded:
        record(store, action, unrecorded)
    return found


def record(store: Store, action: str, image_ids: Iterable[int | None] = (None,), detail: str = "") -> None:
    with store.db.write(durable=False) as session:
        for image_id in image_ids:
            audit.record(
                session, _actor(), action, image_id=image_id, detail=detail, address=request.remote_addr or ""
            )


def _actor() -> str:
    return f"token:{g.token.name}"


def file_of(store: Store, found: Found) -> Path:
    return store.spool.file(found.folder, found.file)


def retrieve_url(*uids: str) -> str:
    """Of a study, a series or an instance, by the number of UIDs."""
    parts = zip(("", "/series", "/instances"), uids, strict=False)
    return g.studies_url + "".join(f"{part}/{quote(uid, safe='')}" for part, uid in parts)


def require_json() -> None:
    if not any(media.matches(DICOM_JSON) or media.matches("application/json") for media in acceptable()):
        abort(406, f"Answers are in {DICOM_JSON}.")


def encode_json(content: JsonDataset | list[JsonDataset]) -> str:
    return json.dumps(content, separators=(",", ":"), sort_keys=True, allow_nan=False)


def json_response(content: JsonDataset | list[JsonDataset], status: int = 200) -> Response:
    return Response(encode_json(content), status, content_type=DICOM_JSON)
