import socket
import struct
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pynetdicom import build_context
from pynetdicom.sop_class import Verification

from pacsai import intake
from pacsai.network import listener, receiving
from pacsai.network.dimse import PeerError
from pacsai.network.transport import MAX_NEGOTIATION_BYTES, MAX_PDU_BYTES
from tests.images import chest
from tests.inbound import wire
from tests.inbound.doors import Doors
from tests.inbound.wire import Wire
from tests.peers import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

IMAGE = chest(256)
BLOCK = bytes(MAX_PDU_BYTES - 6)


def echoes(doors):
    with doors.association(build_context(Verification)) as association:
        return association.send_c_echo().Status == 0


@pytest.mark.parametrize(
    "opening",
    [struct.pack(">BxL", 1, MAX_NEGOTIATION_BYTES + 1), b"GET / HTTP/1.1\r\n\r\n", wire.pdu(1, b"short")],
    ids=["long", "http", "malformed"],
)
def test_a_bad_opening_is_refused_unread(doors, opening):
    with Wire(doors.port, associate=False) as sender:
        sender.send(opening)
        assert sender.is_ended()


@pytest.mark.parametrize(
    "parts",
    [
        [struct.pack(">BxL", wire.DATA, MAX_PDU_BYTES + 1)],
        [struct.pack(">BxL", wire.DATA, 0xFFFFFFFF)],
        [wire.fragment(wire.COMMAND_PART, bytes(receiving.MAX_COMMAND_BYTES + 1))],
        [wire.fragment(wire.LAST_COMMAND, b"no command")],
        [wire.fragment(wire.DATA_PART, b"data before its command")],
        [wire.store_command(IMAGE), wire.store_command(IMAGE)],
        [wire.store_command(IMAGE, CommandField=0x20), *[wire.fragment(wire.DATA_PART, BLOCK)] * 5],
        [wire.store_command(IMAGE, MessageID=None), wire.fragment(wire.LAST_DATA, b"")] * 10,
    ],
    ids=["pdu", "4 GB", "command", "garbage", "data first", "two commands", "query", "unanswerable"],
)
def test_a_bad_message_ends_its_association(doors, parts):
    with Wire(doors.port) as sender:
        sender.send(*parts)
        assert sender.is_ended()
    wait_until(lambda: not doors.partial_files())
    assert echoes(doors)


def test_an_object_past_the_limit_gets_a_status_and_an_endless_one_is_cut_off(doors, monkeypatch):
    monkeypatch.setattr(intake, "MAX_OBJECT_BYTES", 2 * len(BLOCK))
    monkeypatch.setattr(receiving, "MAX_DISCARDED_BYTES", 4 * len(BLOCK))
    start = [wire.store_command(IMAGE), *[wire.fragment(wire.DATA_PART, BLOCK)] * 3]
    with Wire(doors.port) as sender:
        sender.send(*start, wire.fragment(wire.LAST_DATA, b""))
        assert sender.status() == 0xC000
        assert not doors.partial_files()
        sender.send(*start, *start[1:])
        assert sender.is_ended()


def test_one_association_too_many_is_told_to_come_back(tmp_path):
    with Doors(tmp_path, listener={"max_associations": 2}) as doors, Wire(doors.port):
        with doors.association(build_context(Verification)), pytest.raises(PeerError, match="limit exceeded"):
            echoes(doors)
        assert echoes(doors)


def test_silent_connections_keep_no_one_out(tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "MAX_WAITING", 4)
    with (
        Doors(tmp_path, listener={"max_associations": 1, "timeout_seconds": 600}) as doors,
        ExitStack() as stack,
    ):
        oldest = stack.enter_context(Wire(doors.port, associate=False))
        oldest.send(wire.association_request()[:20])
        wait_until(lambda: doors.listener._waiting)
        for _ in range(4):
            stack.enter_context(Wire(doors.port, associate=False))
        assert oldest.is_ended()
        assert echoes(doors)


def test_a_stalled_caller_is_dropped(tmp_path):
    with Doors(tmp_path, listener={"timeout_seconds": 0.5}) as doors, ExitStack() as stack:
        start = wire.association_request() + wire.store_command(IMAGE)
        stalled = [stack.enter_context(Wire(doors.port, associate=False)) for _ in range(4)]
        for sender, said in zip(
            stalled, (b"", start[:10], start[:-10], wire.association_request()), strict=True
        ):
            sender.send(said)
        for sender in stalled:
            while not sender.is_ended():
                pass


SESSION = wire.store_command(IMAGE) + wire.fragment(wire.LAST_DATA, wire.content_of(IMAGE)[:300])
DAMAGE = st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4)


@settings(max_examples=60)
@given(DAMAGE, st.booleans())
def test_damage_anywhere_crashes_nothing(doors, damage, associate):
    said = bytearray(SESSION if associate else wire.association_request())
    for position, byte in damage:
        said[position % min(len(said), 220)] = byte
    with Wire(doors.port, associate) as sender:
        sender.send(said)
        with suppress(OSError):
            sender.socket.shutdown(socket.SHUT_WR)
        while not sender.is_ended():
            pass
    wait_until(lambda: not (doors.partial_files() or doors.listener._admitted or doors.listener._waiting))
    assert doors.listener.alive
