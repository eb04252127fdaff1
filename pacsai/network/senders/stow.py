"""STOW-RS. Each object has a request of its own, so that a refusal can be about no other."""

from typing import Any

from pacsai.network.dicomweb.multipart import write_parts
from pacsai.network.senders.base import Deferred, Refused, StoredObject, Unreachable
from pacsai.network.senders.dicom import check_store_status
from pacsai.network.senders.http import HttpSender

_DICOM, _JSON = "application/dicom", "application/dicom+json"
_STORED, _FAILED, _INSTANCE_UID, _FAILURE_REASON = "00081199", "00081198", "00081155", "00081197"


class StowSender(HttpSender[StoredObject]):
    def send(self, content: StoredObject) -> None:
        media_type, parts = write_parts(_DICOM, [(_DICOM, [content.path.read_bytes()])])
        body = b"".join(parts)
        reply = self.http.request("POST", "studies", {"Content-Type": media_type, "Accept": _JSON}, body)

        answer = reply.json()
        if failures := _values(answer, _FAILED):
            reason = next(iter(_values(failures[0], _FAILURE_REASON)), None)
            if not isinstance(reason, int) or not reason:
                raise Refused("Its reply lists the object as failed")
            check_store_status(reason, "STOW-RS failure reason")
            return
        reply.raise_for_status()
        if not isinstance(answer, dict):
            raise Unreachable(
                f"HTTP {reply.status}, but the reply is not DICOM JSON. Is this the DICOMweb root?"
            )
        if not any(
            content.sop_instance_uid in _values(item, _INSTANCE_UID) for item in _values(answer, _STORED)
        ):
            raise Deferred(f"HTTP {reply.status}, but the reply does not list the object as stored")

    def echo(self) -> str:
        # A search that finds no one, since STOW-RS has no echo.
        reply = self.http.request("GET", "studies?StudyInstanceUID=2.25.0&limit=1", {"Accept": _JSON})
        if reply.status in (405, 501):
            return "Answered, but offers no search, so the URL and credentials are untested"
        if reply.status in (400, 404):
            raise Unreachable(f"A search got HTTP {reply.status}. Is this the DICOMweb root?")
        reply.raise_for_status()
        if reply.body and not isinstance(reply.json(), list):
            raise Unreachable("The reply is not DICOM JSON. Is this the DICOMweb root?")
        return "Answered a QIDO-RS search"


def _values(dataset: Any, tag: str) -> list[Any]:
    element = dataset.get(tag) if isinstance(dataset, dict) else None
    values = element.get("Value") if isinstance(element, dict) else None
    return values if isinstance(values, list) else []
