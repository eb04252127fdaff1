"""A DICOM sender made of a plain socket, which can stop anywhere and say anything."""

import socket
import struct

from pydicom import Dataset, uid
from pynetdicom.dsutils import encode

from tests.peers import HOST

ACCEPT, REJECT, DATA, ABORT, CLOSED = 2, 3, 4, 7, None
DATA_PART, COMMAND_PART, LAST_DATA, LAST_COMMAND = range(4)


def pdu(kind, content):
    return struct.pack(">BxL", kind, len(content)) + content


def fragment(control, content, context=1):
    return pdu(DATA, struct.pack(">LBB", len(content) + 2, context, control) + content)


def _item(kind, content):
    return struct.pack(">BxH", kind, len(content)) + content


def association_request(sop_class=uid.ComputedRadiographyImageStorage):
    context = b"\1\0\0\0" + _item(0x30, sop_class.encode()) + _item(0x40, uid.ExplicitVRLittleEndian.encode())
    user = _item(0x51, struct.pack(">L", 16384)) + _item(0x52, b"2.25.1")
    items = _item(0x10, b"1.2.840.10008.3.1.1.1") + _item(0x20, context) + _item(0x50, user)
    return pdu(1, b"\0\1\0\0" + b"PACSAI".ljust(16) + b"WIRE".ljust(16) + bytes(32) + items)


def store_command(dataset, **changes):
    command = Dataset()
    command.update(
        {
            "AffectedSOPClassUID": dataset.SOPClassUID,
            "AffectedSOPInstanceUID": dataset.SOPInstanceUID,
            "CommandField": 1,
            "MessageID": 1,
            "Priority": 0,
            "CommandDataSetType": 1,
        }
        | changes
    )
    return fragment(LAST_COMMAND, encode(command, True, True))


def content_of(dataset):
    return encode(dataset, False, True)


class Wire:
    def __init__(self, port, associate=True):
        self.socket = socket.create_connection((HOST, port), timeout=120)
        self._reader = self.socket.makefile("rb")
        if associate:
            self.send(association_request())
            assert self.receive()[0] == ACCEPT

    def send(self, *parts):
        """False once the listener has hung up."""
        try:
            self.socket.sendall(b"".join(parts))
        except ConnectionError:
            return False
        return True

    def receive(self):
        try:
            header = self._reader.read(6)
        except ConnectionError:
            header = b""
        if not header:
            return CLOSED, b""
        kind, length = struct.unpack(">BxL", header)
        return kind, self._reader.read(length)

    def status(self):
        kind, content = self.receive()
        assert kind == DATA
        return struct.unpack_from("<H", content, content.index(b"\0\0\0\x09\2\0\0\0") + 8)[0]

    def is_ended(self):
        return self.receive()[0] in (ABORT, CLOSED)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()
