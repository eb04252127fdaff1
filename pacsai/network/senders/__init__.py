"""One sender for each protocol that results leave by."""

from contextlib import closing
from typing import Any

from pacsai.config.destinations import Destination, Protocol
from pacsai.network.senders.base import Sender
from pacsai.network.senders.dicom import DicomSender
from pacsai.network.senders.fhir import FhirSender
from pacsai.network.senders.hl7 import Hl7Sender
from pacsai.network.senders.stow import StowSender
from pacsai.network.senders.webhook import WebhookSender

_SENDERS: dict[Protocol, type[Sender[Any]]] = {
    Protocol.DICOM: DicomSender,
    Protocol.DICOMWEB: StowSender,
    Protocol.HL7: Hl7Sender,
    Protocol.FHIR: FhirSender,
    Protocol.WEBHOOK: WebhookSender,
}


def sender_for(destination: Destination, ae_title: str) -> Sender[Any]:
    return _SENDERS[destination.protocol](destination, ae_title)


def echo(destination: Destination, ae_title: str) -> str:
    """Says what answered, or raises DeliveryError. Sends no result."""
    with closing(sender_for(destination, ae_title)) as sender:
        return sender.echo()
