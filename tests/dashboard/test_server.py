import hashlib
import re
import select
import socket
import ssl
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse

import pytest
import requests
from flask import Flask, request
from hypothesis import given
from hypothesis import strategies as st

from pacsai.config.settings import Settings
from pacsai.dashboard.server import THREADS, HttpServer
from pacsai.errors import PacsaiError
from tests.peers import certificates

LIMIT = 4 << 20
CHUNKED = b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"

site = Flask(__name__)
site.config["MAX_CONTENT_LENGTH"] = LIMIT


@site.route("/", methods=["GET", "POST"])
def hash_the_body():
    digest = hashlib.sha256()
    while block := request.stream.read(1 << 16):
        digest.update(block)
    return f"{request.scheme} {digest.hexdigest()}"


def answer(body=b"", scheme="http"):
    return f"{scheme} {hashlib.sha256(body).hexdigest()}"


@contextmanager
def serving(port=0, **dashboard):
    server = HttpServer(site, Settings(http_port=port, dashboard={"silence_seconds": 600} | dashboard))
    server.start()
    yield server
    server.stop()
    assert not server.alive


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def secure(keys):
    with serving(tls={"certificate": keys.server.certificate, "key": keys.server.key}) as server:
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def exchange(server, sent):
    with connect(server) as peer:
        peer.sendall(sent)
        peer.shutdown(socket.SHUT_WR)
        response = HTTPResponse(peer)
        response.begin()
        return response.status, response.read().decode()


def test_it_listens_on_loopback_and_names_a_taken_port(server):
    assert server.url == f"http://127.0.0.1:{server.port}"
    with pytest.raises(PacsaiError, match="--http-port"), serving(server.port):
        pass


def test_https_carries_a_large_body_and_refuses_plain_http(secure, keys):
    body = bytes(range(256)) * 8192
    with requests.Session() as client:
        for data in (body, iter([body[:5], body[5:]])):
            assert client.post(secure.url, data, verify=keys.ca, timeout=60).text == answer(body, "https")
    with pytest.raises(requests.ConnectionError):
        requests.get(secure.url.replace("https", "http"), timeout=60)


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", b"\x16\x03\x01\x00\x04\x01\x00\x00\x00", bytes(5)],
    ids=["plain HTTP", "empty hello", "not TLS"],
)
def test_a_handshake_that_fails_before_the_accept_is_closed(secure, monkeypatch, sent):
    wrap = ssl.SSLContext.wrap_socket

    def wrap_once_spoken(context, sock, **options):
        select.select([sock], [], [], 60)
        return wrap(context, sock, **options)

    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", wrap_once_spoken)
    with connect(secure) as peer, suppress(ConnectionResetError):
        peer.sendall(sent)
        assert b"HTTP" not in peer.makefile("rb").read()


@given(st.lists(st.sampled_from([0, 1, 16_300, 16_384, 131_000, 131_072, 300_000]), min_size=1, max_size=4))
def test_requests_sent_together_over_https_are_all_answered(secure, keys, sizes):
    sent = b"".join(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % n + bytes(n) for n in sizes)
    context = ssl.create_default_context(cafile=keys.ca)
    with context.wrap_socket(connect(secure), server_hostname="127.0.0.1") as peer:
        peer.sendall(sent + b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        answers = re.findall(r"https [0-9a-f]{64}", peer.makefile("rb").read().decode())
    assert answers == [answer(bytes(size), "https") for size in [*sizes, 0]]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_silent_clients_hold_up_no_one(server, secure, keys, scheme):
    target, first_byte = (server, b"G") if scheme == "http" else (secure, b"\x16")
    with ExitStack() as stack:
        peers = [stack.enter_context(connect(target)) for _ in range(THREADS + 50)]
        for peer in peers[:20]:
            peer.sendall(first_byte)
        assert requests.get(target.url, verify=keys.ca, timeout=60).text == answer(scheme=scheme)


def test_a_silent_client_is_dropped():
    with serving(silence_seconds=0.2) as server:
        for sent in (b"", b"GET / HT", CHUNKED + b"10\r\nabc"):
            with connect(server) as peer:
                peer.sendall(sent)
                assert b" 200 " not in peer.makefile("rb").read()


@given(st.lists(st.binary(min_size=1, max_size=300), max_size=8), st.sampled_from([b"", b";name=value"]))
def test_chunks_are_joined(server, chunks, extension):
    body = b"".join(b"%x%s\r\n%s\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
    assert exchange(server, CHUNKED + body + b"0\r\nTrailer: x\r\n\r\n") == (200, answer(b"".join(chunks)))


@given(
    st.lists(
        st.sampled_from([b"\r\n", b"\n", b"1", b"3", b"-", b"f", b";", b"ab", b"\xff", b" "]), max_size=12
    )
)
def test_a_body_with_no_last_chunk_is_never_taken_for_whole(server, pieces):
    assert exchange(server, CHUNKED + b"".join(pieces))[0] == 400


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nabc", 400),
        (b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999999\r\n\r\n", 413),
        (CHUNKED + b"ffffffffffff\r\n" + bytes(LIMIT + (1 << 17)), 413),
        (CHUNKED + b"1" * 5000, 400),
    ],
    ids=["cut short", "declared too long", "one endless chunk", "endless chunk header"],
)
def test_bad_bodies_are_refused(server, sent, status):
    assert exchange(server, sent)[0] == status


def test_an_unread_body_is_not_taken_for_the_next_request(server):
    inner = b"GET /inner HTTP/1.1\r\nHost: x\r\n\r\n"
    with connect(server) as peer:
        peer.sendall(
            CHUNKED.replace(b" / ", b" /missing ")
            + b"%x\r\n%s\r\n0\r\n\r\n" % (len(inner), inner)
            + b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
        )
        received = peer.makefile("rb").read()
    assert received.count(b"HTTP/1.1 ") == 2 and received.endswith(answer().encode())
