import pydicom
import pytest
import requests
from pydicom import Dataset
from typer.testing import CliRunner

from pacsai.cli import app
from pacsai.errors import PacsaiError
from pacsai.network.dicomweb import stow
from pacsai.storage.audit import AuditEntry
from pacsai.storage.schema import Image, State, Via
from pacsai.storage.spool import Spool
from pacsai.storage.tokens import Access
from tests.images import chest, encode
from tests.inbound.conftest import VIEWER
from tests.inbound.doors import WebUser, stow_body


def report(response):
    return Dataset.from_json(response.json())


def listed(sequence):
    return [item.ReferencedSOPInstanceUID for item in sequence]


def test_dicomweb_client_stores_in_chunks(doors, web):
    large, small = chest(1500), chest(256)
    answer = web.client.store_instances([large, small])
    assert listed(answer.ReferencedSOPSequence) == [large.SOPInstanceUID, small.SOPInstanceUID]
    row = doors.row(large)
    assert (row.state, row.via, row.caller) == (State.QUEUED, Via.STOW, "tester")
    assert pydicom.dcmread(doors.store.spool.source(row.folder), force=True) == large
    url = answer.ReferencedSOPSequence[1].RetrieveURL
    assert url.startswith(web.url)
    assert small.PixelData in requests.get(url, headers=web.headers).content


def test_orthanc_stores_and_retrieves(doors, web, orthanc):
    image = chest()
    name = orthanc.upload(encode(image))
    orthanc.request(
        "PUT", "/dicom-web/servers/doors", json={"Url": f"{web.url}/", "HttpHeaders": web.headers}
    )
    orthanc.post("/dicom-web/servers/doors/stow", {"Resources": [name]})
    assert doors.row(image).via is Via.STOW
    orthanc.request("DELETE", f"/instances/{name}")
    orthanc.post("/dicom-web/servers/doors/retrieve", {"Resources": [{"Study": image.StudyInstanceUID}]})
    assert image.PixelData in orthanc.request("GET", f"/instances/{name}/file").content


def test_each_instance_gets_its_own_answer(doors, web):
    good, cut, elsewhere = chest(256), chest(256), chest(256)
    body = stow_body(b"not DICOM", encode(good), encode(cut)[:601], encode(elsewhere))
    response = web.post(body, f"/studies/{good.StudyInstanceUID}")
    answer = report(response)
    assert response.status_code == 202
    assert listed(answer.ReferencedSOPSequence) == [good.SOPInstanceUID]
    assert listed(answer.FailedSOPSequence) == [cut.SOPInstanceUID, elsewhere.SOPInstanceUID]
    assert [item.FailureReason for item in answer.FailedSOPSequence] == [0xC000, 0xA900]
    assert [item.FailureReason for item in answer.OtherFailuresSequence] == [0xC000]
    assert not doors.rows(Image.sop_instance_uid.in_([cut.SOPInstanceUID, elsewhere.SOPInstanceUID]))
    assert not doors.partial_files()


def test_a_body_cut_short_keeps_only_its_whole_parts(doors, web):
    whole, cut = chest(256), chest(256)
    response = web.post(stow_body(encode(whole), encode(cut))[:-1000])
    assert response.status_code == 202
    assert listed(report(response).ReferencedSOPSequence) == [whole.SOPInstanceUID]
    assert listed(report(response).FailedSOPSequence) == [cut.SOPInstanceUID]
    assert not doors.rows(Image.sop_instance_uid == cut.SOPInstanceUID)
    assert not doors.partial_files()


def test_a_full_disk_asks_for_a_retry(web, monkeypatch):
    image = chest(256)
    monkeypatch.setattr(Spool, "has_room", lambda *_: False)
    response = web.post(stow_body(encode(image)))
    (failure,) = report(response).FailedSOPSequence
    assert (response.status_code, failure.FailureReason) == (503, 0xA700)
    assert failure.ReferencedSOPInstanceUID == image.SOPInstanceUID


def test_a_single_file_needs_no_wrapping(web):
    assert web.post(encode(chest(256)), content_type="application/dicom").status_code == 200


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b"{}", "application/json", 415),
        (b"--b--", 'multipart/related; type="application/dicom+json"; boundary=b', 415),
        (b"--b--", "multipart/related", 400),
        (b"--b--", "multipart/related; boundary=b", 400),
        (b"", "multipart/related; boundary=b", 400),
        (b"--b\r\n\r\nnot DICOM\r\n--b--", "multipart/related; boundary=b", 409),
    ],
)
def test_a_bad_request_is_explained(web, body, content_type, status):
    assert web.post(body, content_type=content_type).status_code == status


def test_parts_past_the_limit_are_not_read(web, monkeypatch):
    monkeypatch.setattr(stow, "MAX_PARTS", 3)
    failures = report(web.post(stow_body(*[b"x"] * 100))).OtherFailuresSequence
    assert len(failures) == 4
    assert "limit" in failures[-1].ErrorComment


def test_every_route_refuses_a_wrong_token(doors, web):
    rules = [rule for rule in doors.app.url_map.iter_rules() if rule.endpoint.startswith("dicomweb.")]
    assert len(rules) > 20
    anonymous = doors.app.test_client()
    for rule in rules:
        (method,) = rule.methods - {"HEAD", "OPTIONS"}
        path = rule.rule.replace("<", "").replace(">", "")
        for wrong in (
            "",
            "Bearer",
            "Bearer wrong",
            f"Bearer {web.token[:-1]}",
            f"Basic {web.token}",
            "Bearer é",
        ):
            response = anonymous.open(path, method=method, headers={"Authorization": wrong})
            assert (response.status_code, response.www_authenticate.type) == (401, "bearer"), (path, wrong)


def test_a_token_may_be_held_to_storing_or_reading(doors, web):
    sender, viewer = (WebUser(doors.url, doors.store, each, each) for each in (Access.STORE, Access.READ))
    body = stow_body(encode(chest(256)))
    assert (sender.post(body).status_code, sender.get("/studies").status_code) == (200, 403)
    assert (viewer.post(body).status_code, viewer.get("/studies").status_code) == (403, 200)


def test_a_token_from_the_command_line_works_until_revoked(doors, web):
    def token(*arguments):
        arguments = ["token", *arguments, "--data-dir", str(doors.settings.data_dir)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    def status():
        return requests.get(f"{web.url}/studies", headers={"Authorization": f"Bearer {secret}"}).status_code

    (secret,) = token("create", "ward-3").splitlines()
    assert status() == 200
    assert "ward-3\tfull" in token("list")
    assert not any(secret.encode() in file.read_bytes() for file in doors.settings.data_dir.glob("*.db*"))
    for name, reason in (("ward-3", "exists"), ("two\nlines", "letters")):
        with pytest.raises(PacsaiError, match=reason):
            token("create", name)
    token("revoke", "ward-3")
    assert status() == 401
    entries = doors.rows(AuditEntry.detail.startswith("ward-3"), table=AuditEntry)
    assert [entry.action for entry in entries] == ["created a token", "revoked a token"]


def test_only_a_listed_viewer_may_call_from_a_browser(web):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "GET"}
        return requests.options(f"{web.url}/studies", headers=headers)

    allowed = preflight(VIEWER)
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, VIEWER)
    assert "Authorization" in allowed.headers["Access-Control-Allow-Headers"]
    assert not allowed.content
    assert "Access-Control-Allow-Origin" not in preflight(f"{VIEWER}.test").headers
