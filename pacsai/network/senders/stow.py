"""STOW-RS. Each object has a request of its own, so that a refusal can be about no other."""

from pacsai.network.dicomweb.model import json_values
from pacsai.network.dicomweb.multipart import write_parts
from pacsai.network.senders.base import Deferred, Refused, StoredObject, Unreachable
from pacsai.network.senders.dicom import check_store_status
from pacsai.network.senders.http import HttpSender

_DICOM, _JSON = "application/dicom", "application/dicom+json"


class StowSender(HttpSender[StoredObject]):
    def send(self, content: StoredObject) -> None:
        media_type, parts = write_parts(_DICOM, [(_DICOM, [content.path.read_bytes()])])
        body = b"".join(parts)
        reply = self.http.request("POST", "studies", {"Content-Type": media_type, "Accept": _JSON}, body)

        answer = reply.json()
        if failures := json_values(answer, "FailedSOPSequence"):
            reason = next(iter(json_values(failures[0], "FailureReason")), None)
            if not isinstance(reason, int) or not reason:
                raise Refused("Its reply lists the object as failed")
            check_store_status(reason, "STOW-RS failure reason")
            return
        reply.raise_for_status()
        if not isinstance(answer, dict):
            raise Unreachable(
                f"HTTP {reply.status}, but the reply is not DICOM JSON. Is this the DICOMweb root?"
            )
        stored = [
            json_values(item, "ReferencedSOPInstanceUID")
            for item in json_values(answer, "ReferencedSOPSequence")
        ]
        if [content.sop_instance_uid] not in stored:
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
