import subprocess

import pytest

from pacsai.config.destinations import Destination
from pacsai.config.tls import ServerTls
from pacsai.errors import PacsaiError
from pacsai.network.tls import server_context
from tests.outbound.outcomes import Ris, deliveries, finish, status, wait_for_deliveries
from tests.peers import HttpReceiver, StoreScp, program, wait_until


@pytest.fixture(scope="module", params=["dicom", "hl7", "webhook"])
def peer(request, ours, tmp_path_factory):
    """A receiver that demands a client certificate: its protocol, its address, and a count of what it got."""
    if request.param == "dicom":
        flags = ["--enable-tls", ours.server.key, ours.server.certificate, "--add-cert-file", ours.ca]
        with StoreScp(tmp_path_factory.mktemp("storescp"), *flags) as scp:
            yield "dicom", scp.address, lambda: len(scp.files())
        return
    context = server_context(ServerTls(**vars(ours.server), client_ca=ours.ca))
    if request.param == "hl7":
        with Ris(context) as ris:
            yield "hl7", ris.address, lambda: len(ris.raw)
    else:
        with HttpReceiver(context) as web:
            yield "webhook", web.url, lambda: len(web.requests)


def test_delivery_with_certificates_on_both_sides(peer, ours, store, deliver):
    protocol, address, count = peer
    before = count()
    secure = Destination(address=address, protocol=protocol, tls={"ca": ours.ca, **vars(ours.client)})
    finish(store, {"peer": secure})
    deliver(store, peer=secure)
    expected = 4 if protocol == "dicom" else 1
    wait_for_deliveries(store, expected)
    assert count() == before + expected


@pytest.mark.parametrize("fault", ["authority", "system roots", "name", "our certificate"])
def test_nothing_is_sent_or_lost_with_a_wrong_certificate(peer, ours, strangers, store, deliver, fault):
    protocol, address, count = peer
    before = count()
    wrong = {
        "authority": {"ca": strangers.ca},
        "system roots": {"ca": None},
        "name": {"server_name": "other.test"},
        "our certificate": vars(strangers.client),
    }[fault]
    secure = Destination(address=address, protocol=protocol, tls={"ca": ours.ca, **vars(ours.client)} | wrong)
    finish(store, {"peer": secure})
    deliver(store, peer=secure)
    error = wait_until(lambda: status(store, "peer").error)
    assert fault == "our certificate" or "certificate verify failed" in error
    assert {each.state for each in deliveries(store)} == {"pending"}
    assert count() == before


def test_an_authority_made_with_plain_openssl_is_trusted(store, deliver, tmp_path):
    """Such certificates lack extensions that Python demands by default."""
    new_key = "-newkey rsa:2048 -nodes"
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=Hospital",
        f"req {new_key} -keyout pacs.key -out pacs.csr -subj /CN=pacs.test",
        "x509 -req -in pacs.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out pacs.pem",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    context = server_context(ServerTls(certificate=tmp_path / "pacs.pem", key=tmp_path / "pacs.key"))
    with Ris(context) as ris:
        tls = {"ca": tmp_path / "ca.pem", "server_name": "pacs.test"}
        secure = Destination(address=ris.address, protocol="hl7", tls=tls)
        finish(store, {"peer": secure})
        deliver(store, peer=secure)
        wait_until(lambda: ris.raw or status(store, "peer").error)
        assert len(ris.raw) == 1, status(store, "peer").error


def test_a_key_that_does_not_fit_stops_the_start(ours, store, deliver):
    tls = {"certificate": ours.client.certificate, "key": ours.server.key}
    with pytest.raises(PacsaiError, match="key must match"):
        deliver(store, pacs=Destination(address="PACS@127.0.0.1:1", tls=tls))
