"""The layer under a pynetdicom association, made to wait instead of poll and to distrust lengths.

pynetdicom runs two threads for an association. They wake a thousand times a second, read 4 KiB at a time and
believe any length that a peer declares. These subclasses change that and leave the protocol to it.
"""

import logging
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.fsm import InvalidEventError
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.transport import T_CONNECT, AssociationSocket

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 1024 * 1024
#: Fits 128 presentation contexts that each list every transfer syntax there is.
MAX_NEGOTIATION_BYTES = 256 * 1024

# States and events of the upper layer's state machine, PS3.8 section 9.2.
IDLE, CLOSING = "Sta1", "Sta13"
CONNECTED, DATA_RECEIVED, CONNECTION_CLOSED, INVALID_PDU = "Evt2", "Evt10", "Evt17", "Evt19"

_PDU_HEADER = struct.Struct(">BxL")
_DATA_PDU_TYPE = 4
_TIMER_CHECK_SECONDS = 1.0


def take_over(association: Association, connection: socket.socket | None = None, **options: Any) -> Link:
    """Give a new association this module's transport, and return the link for `set_socket`."""
    association.dul = UpperLayer(association)
    association._reactor_checkpoint = _Checkpoint(association.dul)
    return Link(association, connection, **options)


class Link(AssociationSocket):
    """A connection with no delayed packets, which remembers why it failed."""

    error: OSError | None = None

    def connect(self, primitive: T_CONNECT) -> None:
        try:
            assert self.socket
            self.socket.settimeout(self.assoc.connection_timeout)
            self.socket.connect(primitive.address_info.as_tuple)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls_args:
                context, server_name = self.tls_args
                self.socket = context.wrap_socket(self.socket, server_hostname=server_name)
            self._is_connected = True
        except OSError as error:
            self.error = error
        primitive.result = CONNECTION_CLOSED if self.error else CONNECTED
        self.provider_queue.put(primitive)
        self._ready.set()

    def send(self, bytestream: bytes) -> None:
        if self.socket is None:
            return
        try:
            self.socket.sendall(bytestream)
            # A peer that writes its answer in two parts would wait 40 ms for our delayed ACK.
            # Linux forgets this option whenever we send.
            if hasattr(socket, "TCP_QUICKACK"):
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except OSError as error:
            self.error = error
            self.event_queue.put(CONNECTION_CLOSED)

    def fill(self, buffer: memoryview) -> None:
        assert self.socket
        deadline = time.monotonic() + (self.socket.gettimeout() or float("inf"))
        while buffer:
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
            count = self.socket.recv_into(buffer)
            if not count:
                raise ConnectionError("the peer closed the connection")
            buffer = buffer[count:]


class UpperLayer(DULServiceProvider):
    """Sleeps until the peer or the association has something to say."""

    socket: Link

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self.daemon = True
        self.artim_timer.timeout = association.acse_timeout
        self._idle_timer.timeout = association.network_timeout
        self._run_loop_delay = 0
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._buffer = memoryview(bytearray(_PDU_HEADER.size))
        self.news = threading.Condition()

    def has_news(self) -> bool:
        return bool(self.to_user_queue.qsize() or self.assoc.dimse.msg_queue.qsize())

    def run_reactor(self) -> None:
        try:
            # Raised when an answer is ready after the peer has left.
            with suppress(InvalidEventError):
                super().run_reactor()
        finally:
            for connection in (self.socket.socket, self._alarm, self._bell):
                if connection:
                    connection.close()
            # Whoever waits for the peer would otherwise wait out the whole timeout.
            self.to_user_queue.put(None)  # type: ignore[arg-type]
            self.assoc.dimse.msg_queue.put((None, None))
            self._announce()

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._ring()

    def kill_dul(self) -> None:
        super().kill_dul()
        self._ring()

    def stop_dul(self) -> bool:
        if self.state_machine.current_state == IDLE:
            self.kill_dul()
        self.join(_TIMER_CHECK_SECONDS)
        return not self.is_alive()

    def _ring(self) -> None:
        with suppress(OSError):
            self._bell.send(b"!")

    def _announce(self) -> None:
        with self.news:
            self.news.notify_all()

    def _is_transport_event(self) -> bool:
        if self.has_news():
            self._announce()
        if self.event_queue.qsize():
            return False
        if self.state_machine.current_state == CLOSING:
            self.socket.close()
            return True
        connection = self.socket.socket if self.socket._is_connected else None
        if not (isinstance(connection, ssl.SSLSocket) and connection.pending()):
            ready = wait([self._alarm, connection] if connection else [self._alarm], _TIMER_CHECK_SECONDS)
            if self._alarm in ready:
                self._alarm.recv(4096)
                return False
            if not ready:
                return False
        self.event_queue.put(self._read_pdu())
        return True

    def _read_pdu(self) -> str:
        try:
            header = self._buffer[: _PDU_HEADER.size]
            self.socket.fill(header)
            kind, length = _PDU_HEADER.unpack(header)
            if length > (MAX_PDU_BYTES if kind == _DATA_PDU_TYPE else MAX_NEGOTIATION_BYTES):
                log.warning("Aborted a connection that is not DICOM, or declared a PDU of %d bytes", length)
                return INVALID_PDU
            # One buffer serves every PDU, since each is dealt with before the next is read.
            size = _PDU_HEADER.size + length
            if size > len(self._buffer):
                self._buffer = memoryview(bytearray(header) + bytes(length))
            self.socket.fill(self._buffer[_PDU_HEADER.size : size])
        except OSError as error:
            self.socket.error = error
            return CONNECTION_CLOSED
        try:
            if kind == _DATA_PDU_TYPE:
                data = P_DATA_TF()
                data.decode(self._buffer[:size])  # type: ignore[arg-type]
                self._recv_pdu.put(data)
                return DATA_RECEIVED
            pdu, event = self._decode_pdu(bytearray(self._buffer[:size]))
        except Exception:
            log.warning("Aborted a connection that sent a malformed PDU")
            return INVALID_PDU
        self._recv_pdu.put(pdu)
        return event


class _Checkpoint(threading.Event):
    """The gate in the association's own loop, which now also stays shut while there is nothing to do."""

    def __init__(self, upper_layer: UpperLayer) -> None:
        super().__init__()
        self._upper_layer = upper_layer
        self.set()

    def set(self) -> None:
        super().set()
        self._upper_layer._announce()

    def clear(self) -> None:
        super().clear()
        self._upper_layer._announce()

    def wait(self, timeout: float | None = None) -> bool:
        with self._upper_layer.news:
            while not self._upper_layer.news.wait_for(self._may_pass, _TIMER_CHECK_SECONDS):
                pass
        return True

    def _may_pass(self) -> bool:
        layer = self._upper_layer
        # The thread that serves an N-EVENT-REPORT unsets this, and the next request would wait for it for ever.
        layer.assoc._is_paused = True
        return self.is_set() and (layer.has_news() or layer.idle_timer_expired())
