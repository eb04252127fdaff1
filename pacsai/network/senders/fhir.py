"""A FHIR R4 DiagnosticReport, which a resend does not create twice."""

import json
import uuid
from base64 import b64encode
from typing import Any

from pacsai.config.destinations import Destination
from pacsai.findings import Call, Finding, Label
from pacsai.network.senders.base import Unreachable
from pacsai.network.senders.http import HttpSender
from pacsai.network.senders.message import FLAG_NAME, TITLE, Flag, Message, iso_date
from pacsai.results import wording

#: This project's own codes. The URI only names them.
LOCAL_CODES = "urn:uuid:6f1d3c52-8a0e-4b7d-9c35-2e7a41b9d068"
_URI = "urn:ietf:rfc:3986"
_TERMS = "http://terminology.hl7.org/CodeSystem"
_JSON = "application/fhir+json"
_ALREADY_THERE = 412

Json = dict[str, Any]


def _concept(code: str, text: str, system: str = LOCAL_CODES) -> Json:
    return {"coding": [{"system": system, "code": code, "display": text}], "text": text}


def _without_blanks(value: Any) -> Any:
    """FHIR forbids nulls and anything empty."""
    if isinstance(value, dict):
        return {k: kept for k, v in value.items() if (kept := _without_blanks(v)) is not None} or None
    if isinstance(value, list):
        return [kept for each in value if (kept := _without_blanks(each)) is not None] or None
    return None if isinstance(value, str) and not value.strip() else value


def _identifier(message: Message) -> str:
    return uuid.UUID(message.id).urn


def _observation(name: str, text: str, subject: Json, abnormal: bool, **rest: Any) -> Json:
    return {
        "resourceType": "Observation",
        "id": name,
        "status": "preliminary",
        "code": _concept(name, text),
        "subject": subject,
        "interpretation": [_concept("A", "Abnormal", f"{_TERMS}/v3-ObservationInterpretation")] * abnormal,
        **rest,
    }


def _finding(label: Label, finding: Finding, subject: Json) -> Json:
    call = wording.call_text(finding)
    numbers = {"probability": finding.probability, "threshold": finding.threshold}
    return _observation(
        label,
        wording.NAMES[label],
        subject,
        finding.call is Call.PRESENT,
        valueCodeableConcept=_concept(call.replace(" ", "_"), call),
        component=[
            {"code": _concept(name, name.capitalize()), "valueQuantity": {"value": value}}
            for name, value in numbers.items()
            if value is not None
        ],
    )


def report(message: Message, destination: Destination) -> Json:
    """Patient, order and study are named by identifier, since we do not know the server's ids for them."""
    image = message.image
    family, given, middle, prefix, suffix = message.name_parts
    patient_id = {"system": destination.patient_id_system, "value": image.patient_id}
    subject = {
        "type": "Patient",
        "identifier": image.patient_id and patient_id | {"assigner": {"display": image.issuer}},
        "display": " ".join(filter(None, [prefix, given, middle, family, suffix])) or "Unnamed patient",
    }
    accession = {
        "type": _concept("ACSN", "Accession ID", f"{_TERMS}/v2-0203"),
        "system": destination.accession_system,
        "value": image.accession,
    }
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{image.study_instance_uid}"}
    flag = _concept(message.flag, message.flag.text)
    observations = [
        _observation("flag", FLAG_NAME, subject, message.flag is Flag.PRIORITY, valueCodeableConcept=flag),
        *(_finding(label, finding, subject) for label, finding in message.findings.items()),
    ]
    text = "\n".join(message.lines)
    resource = {
        "resourceType": "DiagnosticReport",
        "contained": observations,
        "identifier": [{"system": _URI, "value": _identifier(message)}],
        "basedOn": [image.accession and {"type": "ServiceRequest", "identifier": accession}],
        "status": "preliminary",
        "category": [_concept("RAD", "Radiology", f"{_TERMS}/v2-0074")],
        "code": _concept("cxr-ai", TITLE),
        "subject": subject,
        "effectiveDateTime": iso_date(image.study_date),
        "issued": message.issued.isoformat(timespec="seconds"),
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        "imagingStudy": [image.study_instance_uid and {"type": "ImagingStudy", "identifier": study}],
        "conclusion": f"{message.lines[0].rstrip('.')}. {wording.DISCLAIMER}.",
        "conclusionCode": [flag],
        "presentedForm": [
            {"contentType": "text/plain; charset=utf-8", "data": b64encode(text.encode()).decode()}
        ],
    }
    return dict(_without_blanks(resource))


class FhirSender(HttpSender[Message]):
    def send(self, content: Message) -> None:
        headers = {
            "Content-Type": _JSON,
            "Accept": _JSON,
            "If-None-Exist": f"identifier={_URI}|{_identifier(content)}",
        }
        body = json.dumps(report(content, self.destination)).encode()
        reply = self.http.request("POST", "DiagnosticReport", headers, body)
        if reply.status == _ALREADY_THERE:
            return
        reply.raise_for_status()
        if reply.status == 200 and reply.body and not _resource_type(reply.json()):
            raise Unreachable("HTTP 200, but the reply is not FHIR JSON. Is this the server's base URL?")

    def echo(self) -> str:
        # Unlike /metadata, a search needs the credentials.
        reply = self.http.request(
            "GET", f"DiagnosticReport?identifier={uuid.UUID(int=0).urn}", {"Accept": _JSON}
        )
        reply.raise_for_status()
        if _resource_type(reply.json()) != "Bundle":
            raise Unreachable("The reply is not FHIR JSON. Is this the server's base URL?")
        return "Answered a search for reports"


def _resource_type(answer: Any) -> Any:
    return answer.get("resourceType") if isinstance(answer, dict) else None
