import json
import re
from base64 import b64decode
from datetime import UTC, datetime

import hl7
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update
from werkzeug import Response

from pacsai.config.destinations import Destination
from pacsai.network.senders import echo, fhir, sender_for, webhook
from pacsai.network.senders import hl7 as oru
from pacsai.network.senders.base import Deferred, Refused, Unreachable
from pacsai.network.senders.message import Message
from pacsai.storage import outbox
from pacsai.storage.schema import Image
from tests.outbound.outcomes import PATIENT, Ris, finish, reading, status, wait_for_deliveries
from tests.peers import free_port, wait_until

RIS = Destination(address="ris:2575", protocol="hl7", receiving_application="RIS")
EHR = Destination(address="https://ehr/fhir", protocol="fhir", patient_id_system="urn:oid:1.2.9")
OUTCOMES = [
    (reading("present"), "priority"),
    (reading("absent", 0.1), "no_flag"),
    (reading("undetermined", 0.4), "no_flag"),
    (None, "not_assessed"),
]


def message(found=OUTCOMES[0][0], **header):
    stored = {"id": "0123456789abcdef" * 2, "reading": found, "reason": "The patient is a child."}
    return Message.of(Image(**PATIENT | header), datetime(2024, 2, 29, 10, 16, tzinfo=UTC), **stored)


@pytest.fixture
def ris():
    with Ris() as ris:
        yield ris


@pytest.mark.parametrize(("found", "flag"), OUTCOMES)
def test_independent_parsers_accept_each_outcome(found, flag):
    text = oru.encode(message(found), RIS, "PACSAI").decode()
    assert parse_message(text, validation_level=VALIDATION_LEVEL.STRICT).validate()
    parsed = hl7.parse(text)
    assert (parsed["MSH.F9.R1.C1"], parsed["MSH.F5"], parsed["OBR.F18"]) == ("ORU", "RIS", "ACC42")
    assert [str(parsed.segment("PID")[n]) for n in (3, 5)] == ["P-17^^^NORTH", "Müller^Zoë^Ann^Jr^Dr"]
    assert parsed["OBX1.F5.R1.C1"] == flag.upper()
    assert parsed["OBX1.F8"] == ("A" if flag == "priority" else "")

    report = DiagnosticReport.model_validate(fhir.report(message(found), EHR))
    assert (report.status, report.conclusionCode[0].coding[0].code) == ("preliminary", flag)
    assert (report.subject.identifier.value, report.basedOn[0].identifier.value) == ("P-17", "ACC42")
    scores = [float(each.component[0].valueQuantity.value) for each in report.contained[1:]]
    assert scores == ([found["findings"]["pneumonia"]["probability"], 0] if found else [])

    hook = webhook.payload(message(found))
    assert hook["flag"] == flag
    form = b64decode(fhir.report(message(found), EHR)["presentedForm"][0]["data"]).decode()
    for words in (text, form, json.dumps(hook)):
        assert "not for diagnosis" in words
        assert not re.search(r"\b(normal|clear)\b", words, re.IGNORECASE)
        assert ("not a negative result" in words) == (found is None)


def test_an_empty_header_gives_valid_messages():
    anonymous = message(**dict.fromkeys(PATIENT, ""))
    assert len(hl7.parse(oru.encode(anonymous, RIS, "PACSAI").decode()).segments("OBX")) > 7
    resource = fhir.report(anonymous, EHR)
    DiagnosticReport.model_validate(resource)
    assert not re.search(r'null|""|\[\]|\{\}', json.dumps(resource))


HOSTILE = st.lists(st.sampled_from([*'|^~\\&\r\n\x0b\x1c"é山', "\\F\\", "OBX|1"]), min_size=1).map("".join)


@given(HOSTILE)
def test_header_text_stays_text(text):
    hostile = message(patient_id=text, issuer=text, accession=text, patient_name=text.replace("^", "") + "X")
    encoded = oru.encode(hostile, RIS, "PACSAI")
    assert not re.search(b"[\x0b\x1c\n]", encoded)
    parsed = hl7.parse(encoded.decode())
    assert len(parsed) == len(hl7.parse(oru.encode(message(), RIS, "PACSAI").decode()))
    assert parsed["PID.F3.R1.C1"] == parsed["PID.F3.R1.C4"] == parsed["OBR.F18"] == text
    assert parsed["PID.F5"] == hostile.image.patient_name


@given(
    st.lists(st.sampled_from([b"MSH", b"MSA", b"|", b"\r", b"AA", b"\x0b"]) | st.binary(max_size=3)).map(
        b"".join
    )
)
def test_no_acknowledgement_crashes_the_reader(frame):
    answer = oru.read_acknowledgement(frame)
    assert answer is None or answer[0].encode() in frame


def test_a_second_image_never_takes_away_its_studys_flag(store, web, deliver):
    hook = {"hook": Destination(address=web.url, protocol="webhook")}
    negative = {"reading": reading("absent", 0.1), "pneumonia_call": "absent"}
    finish(store, hook, pneumonia_call="present")
    finish(store, hook, **negative)
    finish(store, hook, **negative, patient_id="another")
    finish(store, hook, **negative, study_instance_uid="1.2.4")
    deliver(store, **hook)
    wait_for_deliveries(store, 4)
    assert [request.json["flag"] for request in web.requests] == [
        "priority",
        "priority",
        "no_flag",
        "no_flag",
    ]
    assert web.requests[1].json["conclusion"].startswith("Another image of this study was flagged.")
    assert web.requests[1].json["findings"]["pneumonia"]["call"] == "absent"


def test_a_resend_is_the_same_message_even_after_the_outcome_changes(store, ris, deliver):
    ris.answer = lambda sent: [sent.create_ack("AE")]
    worklist = Destination(address=ris.address, protocol="hl7")
    image = finish(store, {"ris": worklist})
    deliver(store, ris=worklist)
    wait_for_deliveries(store, 1, "failed")
    with store.db.write() as session:
        session.execute(update(Image).values(reading=reading("absent", 0.1), run=2))

    ris.answer = lambda sent: [sent.create_ack("AA")]
    outbox.resend(store, [image.id])
    wait_for_deliveries(store, 1)
    assert ris.raw == [ris.raw[0]] * 2


@pytest.mark.parametrize(
    ("code", "outcome"), [("AE", Refused), ("CR", Refused), ("AR", Deferred), (None, Deferred)]
)
def test_only_an_acceptance_of_this_message_counts(ris, code, outcome):
    stale = "MSH|^~\\&|RIS\rMSA|AA|another|Müller"
    ris.answer = lambda sent: code and [stale, "junk", sent.create_ack(code)]
    sender = sender_for(Destination(address=ris.address, protocol="hl7"), "PACSAI")
    with pytest.raises(outcome):
        sender.send(message())
    ris.answer = lambda sent: [sent.create_ack("CA")]
    sender.send(message())
    sender.close()
    assert len(ris.raw) == 2


def test_a_silent_ris_times_out(ris):
    ris.answer = lambda sent: []
    with pytest.raises(Deferred):
        sender_for(Destination(address=ris.address, protocol="hl7", timeout_seconds=0.2), "PACSAI").send(
            message()
        )


def test_a_lost_reply_does_not_create_a_second_report(store, web, deliver):
    reports = {}

    def conditional_create(request):
        identifier = DiagnosticReport.model_validate(request.json).identifier[0]
        assert request.headers["If-None-Exist"] == f"identifier={identifier.system}|{identifier.value}"
        if identifier.value in reports:
            return Response(reports[identifier.value])
        reports[identifier.value] = request.data
        return Response(status=504)

    web.respond = conditional_create
    ehr = Destination(address=f"{web.url}/fhir", protocol="fhir")
    finish(store, {"ehr": ehr})
    deliver(store, ehr=ehr)
    wait_for_deliveries(store, 1)
    assert [request.path for request in web.requests] == ["/fhir/DiagnosticReport"] * 2
    assert len(reports) == 1


def test_a_login_page_is_not_a_fhir_server(web):
    web.respond = lambda request: Response("<html>Sign in</html>")
    ehr = Destination(address=web.url, protocol="fhir")
    with pytest.raises(Unreachable, match="not FHIR"):
        sender_for(ehr, "PACSAI").send(message())
    with pytest.raises(Unreachable, match="not FHIR"):
        echo(ehr, "PACSAI")


def test_a_webhook_gets_its_secrets_and_the_log_does_not(store, web, deliver, caplog):
    caplog.set_level("DEBUG", "pacsai")
    web.respond = lambda request: Response("No access to Müller with hunter2", 401)
    hooks = {
        name: Destination(address=f"{root}/hunter2?key=hunter2", protocol="webhook", token="hunter2")
        for name, root in {"hook": web.url, "away": f"http://127.0.0.1:{free_port()}"}.items()
    }
    finish(store, hooks, reading=None, reason="The patient is a child.")
    deliver(store, **hooks)
    errors = [wait_until(lambda name=name: status(store, name).error) for name in hooks]
    web.respond = lambda request: Response(status=204)
    wait_for_deliveries(store, 1)

    request = web.requests[-1]
    assert (request.full_path, request.headers["Authorization"]) == ("/hunter2?key=hunter2", "Bearer hunter2")
    assert (request.json["flag"], request.json["id"]) == ("not_assessed", request.headers["Idempotency-Key"])
    logged = [record.getMessage() for record in caplog.records if record.name.startswith("pacsai")]
    assert "401" in errors[0] and "refused" in errors[1] and logged
    assert not re.search("hunter2|Müller|P-17", " ".join(errors + logged))
