import json
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from werkzeug import Response

from pacsai.config.destinations import Destination
from pacsai.network.senders import echo, sender_for
from pacsai.network.senders.base import Deferred, DeliveryError, Refused, Unreachable
from pacsai.network.senders.http import Reply
from tests.outbound.outcomes import FOUR, finish, stored_object, wait_for_deliveries


@pytest.mark.parametrize("protocol", ["dicom", "dicomweb"])
def test_orthanc_files_the_results(store, orthanc, deliver, protocol):
    address = orthanc.address if protocol == "dicom" else orthanc.dicomweb_url + "/"
    pacs = Destination(address=address, protocol=protocol)
    assert "Answered" in echo(pacs, "PACSAI")
    finish(store, {"pacs": pacs})
    deliver(store, pacs=pacs)
    wait_for_deliveries(store, 4)
    assert sorted(each.SeriesDescription for each in orthanc.instances()) == sorted(FOUR)


def test_an_object_that_orthanc_cannot_read_is_not_taken_for_stored(orthanc, tmp_path):
    sender = sender_for(Destination(address=orthanc.dicomweb_url, protocol="dicomweb"), "PACSAI")
    broken = stored_object(tmp_path)
    broken.path.write_bytes(b"not DICOM")
    with pytest.raises((Refused, Deferred)):
        sender.send(broken)
    sender.send(stored_object(tmp_path))
    assert len(orthanc.instances()) == 1


def test_a_wrong_root_waits_to_be_put_right(orthanc, tmp_path):
    pacs = Destination(address=orthanc.url, protocol="dicomweb")
    with pytest.raises(Unreachable):
        sender_for(pacs, "PACSAI").send(stored_object(tmp_path))
    with pytest.raises(Unreachable):
        echo(pacs, "PACSAI")


def failure(reason):
    return json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}})


@pytest.mark.parametrize(
    ("status", "body", "outcome"),
    [
        (200, "{}", Deferred),
        (200, '{"00081199": {"Value": [{"00081155": {"Value": ["1.2.9"]}}]}}', Deferred),
        (200, "<html>Please sign in, Müller</html>", Unreachable),
        (200, failure(0xC000), Refused),
        (202, failure(0xA700), Deferred),
        (409, failure(0x0122), Refused),
        (302, "", Unreachable),
        (400, "Müller", Refused),
        (401, "", Unreachable),
        (429, "", Unreachable),
        (500, "Müller", Deferred),
        (503, "", Unreachable),
    ],
)
def test_the_reply_is_read(web, tmp_path, status, body, outcome):
    web.respond = lambda request: Response(body, status, {"Location": web.url + "/elsewhere"})
    pacs = Destination(address=web.url, protocol="dicomweb", username="zoë", password="pass:word")
    content = stored_object(tmp_path)
    with pytest.raises(outcome) as raised:
        sender_for(pacs, "PACSAI").send(content)
    assert "Müller" not in str(raised.value)
    (request,) = web.requests
    assert request.headers["Authorization"] == "Basic " + b64encode("zoë:pass:word".encode()).decode()
    assert content.path.read_bytes() in request.data


TAGS = st.sampled_from(["00081199", "00081198", "00081155", "00081197", "Value"])
NESTED = st.recursive(
    st.none() | st.integers(2**16) | st.text(max_size=2), lambda x: st.lists(x) | st.dictionaries(TAGS, x)
)


def test_no_reply_crashes_the_reader(tmp_path):
    content = stored_object(tmp_path)
    sender = sender_for(Destination(address="http://127.0.0.1", protocol="dicomweb"), "PACSAI")

    @given(NESTED)
    def check(answer):
        sender.http.request = lambda *_: Reply(200, json.dumps(answer).encode())
        with pytest.raises(DeliveryError):
            sender.send(content)

    check()
