"""The findings as plain JSON, by POST."""

import json
from dataclasses import asdict
from typing import Any

from pacsai.network.senders.http import HttpSender
from pacsai.network.senders.message import Message, iso_date


def payload(message: Message) -> dict[str, Any]:
    image = message.image
    return {
        "id": message.id,
        "issued": message.issued.isoformat(timespec="seconds"),
        "flag": message.flag,
        "conclusion": message.lines[0],
        "report": message.lines,
        "findings": {label: asdict(finding) for label, finding in message.findings.items()},
        "model": message.model and asdict(message.model),
        "patient": {
            "id": image.patient_id,
            "issuer": image.issuer,
            "name": image.patient_name,
            "birth_date": iso_date(image.birth_date),
            "sex": image.sex,
        },
        "study": {
            "uid": image.study_instance_uid,
            "accession": image.accession,
            "date": iso_date(image.study_date),
        },
        "image": {
            "uid": image.sop_instance_uid,
            "series_uid": image.series_instance_uid,
            "caller": image.caller,
        },
    }


class WebhookSender(HttpSender[Message]):
    def send(self, content: Message) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": content.id}
        self.http.request("POST", "", headers, json.dumps(payload(content)).encode()).raise_for_status()

    def echo(self) -> str:
        # A POST could set off whatever the hook does, and a hook may answer any other method as it likes.
        reply = self.http.request("OPTIONS", "", {})
        if reply.status in (401, 502, 503, 504):
            reply.raise_for_status()
        return f"Answered OPTIONS with HTTP {reply.status} (nothing was posted)"
