"""The DICOM port: C-ECHO, C-STORE and storage commitment reports."""

import logging
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.transport import AddressInformation

from pacsai.config.listener import Caller
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.intake import Intake, Origin, OutOfResources
from pacsai.network.arrival import Arrival
from pacsai.network.dimse import Entity
from pacsai.network.negotiation import support
from pacsai.network.receiving import Receiver
from pacsai.network.tls import server_context
from pacsai.network.transport import take_over
from pacsai.storage.schema import Priority, Via

log = logging.getLogger(__name__)

#: Connections that have not yet asked for an association. One more closes the oldest.
MAX_WAITING = 128
DRAIN_SECONDS = 5

# Result, source and reason of a rejection, PS3.8 table 9-21.
_UNKNOWN_CALLER = (1, 1, 3)
_UNKNOWN_CALLED = (1, 1, 7)
_TOO_BUSY = (2, 3, 2)

ReportHandler = Callable[[evt.Event], tuple[int, None]]


class Listener:
    def __init__(
        self, settings: Settings, intake: Intake, on_commitment_report: ReportHandler | None = None
    ) -> None:
        self._settings = settings.listener
        self._intake = intake
        self._on_commitment_report = on_commitment_report
        self._callers = [Caller.parse(caller) for caller in settings.listener.allowed_callers]
        self._entity = Entity(settings.ae_title, settings.listener.timeout_seconds)
        self._lock = threading.Condition()
        self._waiting: list[socket.socket] = []
        self._admitted: set[_Acceptor] = set()
        self._stopping = False
        self._thread: threading.Thread | None = None
        self.port = settings.port

    def start(self) -> None:
        host, tls = self._settings.host, self._settings.tls
        try:
            self._server = _Server(host, self.port, server_context(tls) if tls else None, self._serve)
        except OSError as error:
            raise PacsaiError(
                f"Cannot listen for DICOM on {host} port {self.port}: {error.strerror}. "
                "Choose another with --port."
            ) from None
        self.port = self._server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, name="listener", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def stop(self) -> None:
        """Objects in transit get a few seconds to finish. Their senders will repeat any that do not."""
        if not self.alive:
            return
        self._stopping = True
        self._server.close()
        deadline = time.monotonic() + DRAIN_SECONDS
        with self._lock:
            for connection in self._waiting:
                _hang_up(connection)
            admitted = list(self._admitted)
        for association in sorted(admitted, key=lambda each: each.busy):
            with association.answered:
                while association.busy and association.answered.wait(deadline - time.monotonic()):
                    pass
            if association.is_established:
                association.abort(block=False)
        with self._lock:
            self._lock.wait_for(lambda: not self._admitted, DRAIN_SECONDS)

    def _serve(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        """Runs on the connection's own thread, so that a slow or silent caller holds up no other."""
        with self._lock:
            self._waiting.append(connection)
            if len(self._waiting) > MAX_WAITING:
                _hang_up(self._waiting.pop(0))
        try:
            connection.settimeout(self._settings.timeout_seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A port scan or a health probe never speaks, and costs no more than this.
            if not socket.socket.recv(connection, 1, socket.MSG_PEEK):
                return
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
            self._run_association(connection, peer)
        except ssl.SSLError as error:
            log.warning("TLS with %s failed: %s", peer[0], error)
        except OSError as error:
            log.debug("Lost the connection from %s: %s", peer[0], error)
        finally:
            self._stop_waiting(connection)

    def _run_association(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        association = _Acceptor(self._entity, connection, peer, self._begin)
        association.bind(evt.EVT_REQUESTED, self._consider, [connection])
        if self._on_commitment_report:
            association.bind(evt.EVT_N_EVENT_REPORT, self._on_commitment_report)
        try:
            association.run_reactor()
        finally:
            association.end()
            with self._lock:
                self._admitted.discard(association)
                self._lock.notify_all()

    def _stop_waiting(self, connection: socket.socket) -> None:
        with self._lock, suppress(ValueError):
            self._waiting.remove(connection)

    def _consider(self, event: evt.Event, connection: socket.socket) -> None:
        association = event.assoc
        assert isinstance(association, _Acceptor)
        # pynetdicom would go on to accept if this handler raised.
        association.is_rejected = True
        request = association.requestor.primitive
        assert request is not None
        address = _plain_address(association.requestor.address)
        with self._lock:
            rejection = self._rejection(request.calling_ae_title, request.called_ae_title, address)
            if not rejection:
                self._admitted.add(association)
                self._stop_waiting(connection)
        if rejection:
            codes, reason = rejection
            log.warning("Rejected %r at %s: %s", request.calling_ae_title, address, reason)
            association.acse.send_reject(*codes)
            association.kill()
            return
        association.acceptor.supported_contexts = support(
            request.presentation_context_definition_list, commitment=bool(self._on_commitment_report)
        )
        association.is_rejected = False

    def _rejection(self, calling: str, called: str, address: str) -> tuple[tuple[int, int, int], str] | None:
        if self._callers and not any(caller.matches(calling, address) for caller in self._callers):
            return _UNKNOWN_CALLER, "it is not in listener.allowed_callers"
        if self._settings.require_called_title and called != self._entity.ae_title:
            return _UNKNOWN_CALLED, f"it called {called!r}"
        if self._stopping:
            return _TOO_BUSY, "the node is stopping"
        if sum(not each.is_over for each in self._admitted) >= self._settings.max_associations:
            return _TOO_BUSY, "listener.max_associations is reached"
        return None

    def _begin(self, caller: str, command: Dataset) -> Arrival:
        # Only backfill asks an archive to move images to us.
        if str(command.get("MoveOriginatorApplicationEntityTitle", "")).strip() == self._entity.ae_title:
            arrival = Arrival(self._intake, Origin(Via.BACKFILL, caller, Priority.BACKFILL))
        else:
            arrival = Arrival(self._intake, Origin(Via.DIMSE, caller))
        if self._stopping:
            arrival.refuse(OutOfResources("The node is stopping."))
        return arrival


class _Acceptor(Association):
    """Runs on the thread of its connection, and takes a C-STORE of any class that was negotiated."""

    def __init__(
        self,
        entity: Entity,
        connection: socket.socket,
        peer: tuple[str, int],
        begin: Callable[[str, Dataset], Arrival],
    ) -> None:
        super().__init__(entity, "acceptor")
        self.acceptor.ae_title = entity.ae_title
        self.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
        self.acceptor.maximum_length = entity.maximum_pdu_size
        self.acceptor.implementation_version_name = entity.implementation_version_name
        self.requestor.address_info = AddressInformation.from_tuple(peer)
        self.set_socket(take_over(self, connection))
        self.answered = threading.Condition()
        self._receiver = Receiver(self, lambda command: begin(self.requestor.ae_title, command))
        self._answering = False

    @property
    def busy(self) -> bool:
        return bool(self._receiver.unanswered) or self._answering

    @property
    def is_over(self) -> bool:
        return self.is_released or self.is_aborted

    def end(self) -> None:
        self.dul.kill_dul()
        if self.dul.is_alive():
            self.dul.join()
        self._receiver.discard_partial()
        with self.answered:
            self.answered.notify_all()

    def _serve_request(self, msg: Any, context_id: int) -> None:
        if not (isinstance(msg, C_STORE) and msg.is_valid_request):
            super()._serve_request(msg, context_id)
            return
        self._answering = True
        self._c_store_scp(msg)
        with self.answered:
            self._answering = False
            self.answered.notify_all()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self, host: str, port: int, tls: ssl.SSLContext | None, serve: Callable[[socket.socket, Any], None]
    ) -> None:
        address = AddressInformation(host, port)
        self.address_family = address.address_family
        self._tls = tls
        super().__init__(address.as_tuple, lambda connection, peer, _: serve(connection, peer))  # type: ignore[arg-type,return-value]

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, peer

    def close(self) -> None:
        # Wakes the accepting thread, which otherwise looks up twice a second.
        _hang_up(self.socket)
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("Dropped the connection from %s after an internal error", client_address[0])


def _hang_up(connection: socket.socket) -> None:
    # Beneath TLS, whose state belongs to the connection's own thread.
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _plain_address(address: str) -> str:
    """A socket that listens on IPv6 shows an IPv4 caller as ::ffff:10.0.0.5."""
    return str(getattr(ip_address(address), "ipv4_mapped", None) or address)
