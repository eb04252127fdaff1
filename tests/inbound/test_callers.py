import pytest
from pydantic import ValidationError
from pynetdicom import build_context
from pynetdicom.sop_class import Verification

from pacsai.config.listener import DicomwebSettings, ListenerSettings
from pacsai.config.tls import ClientTls, ServerTls
from pacsai.errors import PacsaiError
from pacsai.network.dimse import PeerError
from pacsai.network.tls import server_context
from tests.images import chest, save
from tests.inbound.doors import Doors, dcmtk
from tests.inbound.wire import Wire


def test_only_listed_callers_get_in(tmp_path, caplog):
    callers = ["ANYWHERE", "LOCAL@127.0.0.0/8", "DISTANT@192.0.2.1", "*@127.0.0.2"]
    with Doors(tmp_path, listener={"allowed_callers": callers, "require_called_title": True}) as doors:

        def echo(caller, called="PACSAI"):
            return dcmtk("echoscu", doors.port, flags=["-aet", caller, "-aec", called])

        assert echo("ANYWHERE").returncode == echo("LOCAL").returncode == 0
        for stranger in ("DISTANT", "local", "*"):
            assert "Calling AE Title Not Recognized" in echo(stranger).stderr
        assert "Called AE Title Not Recognized" in echo("LOCAL", "OTHER").stderr
        with doors.association(build_context(Verification), bind_address=("127.0.0.2", 0)) as association:
            assert association.send_c_echo().Status == 0
    assert "Rejected 'DISTANT' at 127.0.0.1" in caplog.text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "node.example.org"])
def test_listening_beyond_loopback_needs_a_choice(host):
    with pytest.raises(ValidationError, match="accept_any_caller"):
        ListenerSettings(host=host)
    assert ListenerSettings(host=host, accept_any_caller=True).host == host
    assert ListenerSettings(host=host, allowed_callers=["PACS"]).host == host


@pytest.mark.parametrize("caller", ["", "*", "PACS@", "PACS@host", "PACS@10.0.0.5:104", "A" * 17, "10.0.0.5"])
def test_a_mistyped_caller_is_explained(caller):
    with pytest.raises(ValidationError, match=r"@10\.0\.0"):
        ListenerSettings(allowed_callers=[caller])


def test_origins_are_compared_as_browsers_send_them():
    assert DicomwebSettings(allowed_origins=["https://Viewer:3000/"]).allowed_origins == (
        "https://viewer:3000",
    )
    with pytest.raises(ValidationError, match="no path"):
        DicomwebSettings(allowed_origins=["*"])


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, ours):
    tls = ServerTls(**vars(ours.server), client_ca=ours.ca)
    with Doors(tmp_path_factory.mktemp("tls"), listener={"tls": tls, "timeout_seconds": 600}) as doors:
        yield doors


def identity(certificates):
    return ["+tls", certificates.client.key, certificates.client.certificate]


def test_dcmtk_stores_over_tls_past_silent_clients(guarded, ours, tmp_path):
    image = chest(1024)
    with Wire(guarded.port, associate=False), Wire(guarded.port, associate=False) as half_spoken:
        half_spoken.send(b"\x16\x03\x01")
        flags = [*identity(ours), "+cf", ours.ca]
        sent = dcmtk("storescu", guarded.port, save(image, tmp_path / "a.dcm"), flags=flags)
    assert sent.returncode == 0, sent.stderr
    assert guarded.row(image).size > len(image.PixelData)


def test_a_wrong_or_missing_certificate_is_refused(guarded, ours, strangers, tmp_path):
    file = save(chest(256), tmp_path / "a.dcm")
    before = len(guarded.rows())
    for flags in ([*identity(strangers), "+cf", ours.ca], ["+tla", "+cf", ours.ca], []):
        assert dcmtk("storescu", guarded.port, file, flags=flags).returncode != 0
    assert len(guarded.rows()) == before


def test_a_client_certificate_is_optional(tmp_path, ours):
    with Doors(tmp_path, listener={"tls": vars(ours.server)}) as doors:
        assert dcmtk("echoscu", doors.port, flags=["+tla", "+cf", ours.ca]).returncode == 0


def test_we_check_the_certificate_of_whom_we_call(guarded, ours, strangers):
    def echo(**tls):
        tls = ClientTls(**vars(ours.client), **tls)
        with guarded.association(build_context(Verification), tls=tls) as association:
            return association.send_c_echo().Status

    assert echo(ca=ours.ca) == 0
    for wrong in ({"ca": strangers.ca}, {"ca": ours.ca, "server_name": "other.example.org"}, {}):
        with pytest.raises(PeerError, match="certificate verify failed"):
            echo(**wrong)


def test_a_bad_certificate_file_is_named(ours, strangers, tmp_path):
    with pytest.raises(PacsaiError, match=r"server\.key.*must match"):
        server_context(ServerTls(certificate=ours.server.certificate, key=strangers.server.key))
    with pytest.raises(PacsaiError, match=r"missing\.pem: No such file"):
        server_context(ServerTls(**vars(ours.server), client_ca=tmp_path / "missing.pem"))
