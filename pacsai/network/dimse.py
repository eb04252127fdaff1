"""Our DICOM application entity, for associations in either direction."""

import logging
import ssl
from collections.abc import Sequence
from typing import Any, cast

from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from pacsai.config.tls import ClientTls
from pacsai.errors import PacsaiError
from pacsai.network.tls import client_context
from pacsai.network.transport import MAX_PDU_BYTES, Link, take_over
from pacsai.radiograph.syntaxes import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION

# pynetdicom's logging can quote patient data, and formats every message even when nothing listens.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
logging.getLogger("pynetdicom").propagate = False


class PeerError(PacsaiError):
    """A peer could not be reached, or would not do what was asked."""


class NoContextAccepted(PeerError):
    """A peer answered, but supports none of the proposed SOP classes and transfer syntaxes."""


class Entity(AE):
    def __init__(self, ae_title: str, timeout_seconds: float = 30) -> None:
        super().__init__(ae_title)
        self.implementation_class_uid = IMPLEMENTATION_CLASS_UID
        self.implementation_version_name = IMPLEMENTATION_VERSION
        self.maximum_pdu_size = MAX_PDU_BYTES
        self.connection_timeout = self.acse_timeout = timeout_seconds
        self.dimse_timeout = self.network_timeout = timeout_seconds

    def connect(
        self,
        host: str,
        port: int,
        called_ae: str,
        contexts: Sequence[PresentationContext],
        tls: ClientTls | None = None,
        **options: Any,
    ) -> Association:
        """Return an established association, or raise PeerError with the cause."""
        peer = f"{called_ae}@{host}:{port}"
        tls_args = (client_context(tls), tls.server_name or host) if tls else None
        try:
            association = self.associate(
                host, port, list(contexts), called_ae, MAX_PDU_BYTES, tls_args=tls_args, **options
            )
        except OSError as error:
            raise PeerError(f"Cannot reach {peer}: {error.strerror or error}") from error
        if association.is_established:
            return association
        answer, failure = association.acceptor.primitive, cast(Link, association.dul.socket).error
        if answer and association.is_rejected:
            raise PeerError(f"{peer} rejected the association from {self.ae_title}: {answer.reason_str}")
        if answer and not association.accepted_contexts:
            raise NoContextAccepted(f"{peer} accepts none of the proposed SOP classes")
        if isinstance(failure, ssl.SSLError):
            raise PeerError(f"TLS with {peer} failed: {failure}")
        if failure:
            raise PeerError(f"Cannot reach {peer}: {failure.strerror or failure}")
        raise PeerError(f"{peer} did not answer the association request, or aborted it")

    def _create_socket(
        self, assoc: Association, address: AddressInformation, tls_args: tuple[ssl.SSLContext, str] | None
    ) -> Link:
        link = take_over(assoc, address=address)
        link.tls_args = tls_args
        return link
