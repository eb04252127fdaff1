"""STOW-RS: each part streams into the intake, and gets its own answer."""

import io
from collections.abc import Iterable, Iterator
from functools import partial

from flask import Response, abort, g, request
from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge

from pacsai.errors import Unreadable
from pacsai.intake import Intake, Origin
from pacsai.network.arrival import Answer, StoreStatus, receive
from pacsai.network.dicomweb.context import json_response, retrieve_url
from pacsai.network.dicomweb.media import Media
from pacsai.network.dicomweb.model import JsonDataset, json_dataset
from pacsai.network.dicomweb.multipart import BLOCK_BYTES, Block, MalformedBody, read_parts
from pacsai.radiograph.parser import Scanner
from pacsai.radiograph.values import text
from pacsai.storage.schema import Via

MAX_PARTS = 10_000

_FILE_META_BYTES = 1024


def store(intake: Intake, study: str | None = None) -> Response:
    origin = Origin(Via.STOW, g.token.name)
    outcomes: list[tuple[Answer, _Part]] = []
    part = _Part([])
    try:
        for blocks in _parts():
            if len(outcomes) == MAX_PARTS:
                raise RequestEntityTooLarge
            part = _Part(blocks)
            outcomes.append((receive(intake, origin, part, study), part))
            part = _Part([])
    except (MalformedBody, ClientDisconnected, ConnectionError, RequestEntityTooLarge) as error:
        too_large = isinstance(error, RequestEntityTooLarge)
        reason = "The request is past the limit on its size or its parts." if too_large else str(error)
        if not outcomes:
            abort(413 if too_large else 400, reason)
        # What came before is stored, and its sender must hear so.
        outcomes.append((Answer(StoreStatus.CANNOT_UNDERSTAND, reason), part))
    if not outcomes:
        abort(400, "The body holds no parts.")
    return json_response(_report(outcomes), _status({answer.status for answer, _ in outcomes}))


def _parts() -> Iterable[Iterator[Block]]:
    media = Media.parse(request.content_type or "")
    blocks = iter(partial(request.stream.read, BLOCK_BYTES), b"")
    if media.type == "application/dicom":
        return [blocks]
    if media.type != "multipart/related" or not media.holds("application/dicom"):
        abort(415, 'Send multipart/related; type="application/dicom".')
    return read_parts(media.parameters.get("boundary"), blocks)


def _status(statuses: set[StoreStatus]) -> int:
    if StoreStatus.SUCCESS in statuses:
        return 200 if len(statuses) == 1 else 202
    return 503 if statuses == {StoreStatus.OUT_OF_RESOURCES} else 409


def _report(outcomes: list[tuple[Answer, _Part]]) -> JsonDataset:
    """PS3.18 table 10.5.3-2. A failure that cannot be tied to an instance goes under "other"."""
    stored, failed, other, studies = [], [], [], set()
    for answer, part in outcomes:
        if receipt := answer.receipt:
            uids = (receipt.study_instance_uid, receipt.series_instance_uid, receipt.sop_instance_uid)
            url = json_dataset(RetrieveURL=retrieve_url(*uids) if all(uids) else "")
            stored.append(_reference(receipt.sop_class_uid, receipt.sop_instance_uid) | url)
            studies.add(receipt.study_instance_uid)
            continue
        failure = json_dataset(FailureReason=int(answer.status), ErrorComment=answer.comment[:64])
        if reference := part.reference():
            failed.append(reference | failure)
        else:
            other.append(failure)
    sequences = {"ReferencedSOPSequence": stored, "FailedSOPSequence": failed, "OtherFailuresSequence": other}
    return json_dataset(
        RetrieveURL=retrieve_url(*studies) if len(studies) == 1 and all(studies) else "",
        **{keyword: items for keyword, items in sequences.items() if items},
    )


def _reference(sop_class: str, sop_instance: str) -> JsonDataset:
    return json_dataset(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_instance)


class _Part:
    """Keeps a file's first bytes, which name the instance even when there is no room to store it."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = blocks
        self._start = b""

    def __iter__(self) -> Iterator[Block]:
        for block in self._blocks:
            self._start += block[: _FILE_META_BYTES - len(self._start)]
            yield block

    def reference(self) -> JsonDataset | None:
        try:
            meta, _ = Scanner(io.BytesIO(self._start[132:])).dataset(only_group=b"\x02\x00")
        except Unreadable:
            return None
        instance = text(meta, "MediaStorageSOPInstanceUID")
        return _reference(text(meta, "MediaStorageSOPClassUID"), instance) if instance else None
