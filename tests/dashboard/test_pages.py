import csv
import io
import re
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event, update

from pacsai.config.settings import Settings
from pacsai.dashboard.app import create_app
from pacsai.intake import Intake
from pacsai.storage import bundles, feedback, outbox, search, tallies
from pacsai.storage.audit import AuditEntry
from pacsai.storage.base import now
from pacsai.storage.schema import BundleRole, Delivery, Image, Worker
from pacsai.storage.store import Store
from tests.dashboard import archive
from tests.dashboard.archive import add_image, rows
from tests.dashboard.visitors import add_user, visitor
from tests.images import chest, encode

HOSTILE = '=1+1;"<img src=x onerror=alert(1)>'


def signed_in_to(settings, store):
    add_user(store, "ada")
    return visitor(create_app(settings, store, Intake(store, settings)), "ada")


def actions(store):
    return [(entry.actor, entry.action, entry.image_id) for entry in rows(store, AuditEntry)[1:]]


def words(response):
    return " ".join(re.sub("<[^>]+>", " ", response.text).split())


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_every_page_answers_empty_and_full(any_settings, any_store):
    admin = signed_in_to(any_settings, any_store)
    for name, path in archive.pages(1000).items():
        assert admin.get(path).status_code == (404 if name == "study" else 200), name
    archive.fill(any_store, 1000)
    for name, path in archive.pages(1000).items():
        response = admin.get(path)
        assert response.status_code == 200, name
        assert not re.search(
            r"\b(normal|clear)\b|None\b(?!<)", words(response).replace("failures None", "")
        ), name


def test_the_database_works_no_harder_for_a_larger_archive(tmp_path, monkeypatch):
    """Counts SQLite's own steps, which do not depend on how busy the machine is."""
    monkeypatch.setattr(search, "REACH", 200)
    monkeypatch.setattr(feedback, "LATEST", 200)
    steps = {}
    for images in (2_000, 20_000):
        settings = Settings(data_dir=tmp_path / str(images))
        with Store.open(settings) as store:
            archive.fill(store, images)
            admin, ticks = signed_in_to(settings, store), []
            event.listen(
                store.db.engine,
                "checkout",
                lambda driver, *_, ticks=ticks: driver.set_progress_handler(lambda: ticks.append(1), 100),
            )
            for name, path in archive.pages(images).items():
                ticks.clear()
                admin.get(path)
                steps.setdefault(name, []).append(len(ticks))
    assert max(few for few, _ in steps.values()) > 100
    assert {name: (few, many) for name, (few, many) in steps.items() if many > 1.5 * few + 40} == {}


def test_a_peers_text_stays_text(store, admin):
    bundles.adopt(store, None)
    fields = ("patient_name", "patient_id", "issuer", "accession", "view", "modality", "caller", "device")
    analysed = add_image(store, **dict.fromkeys(fields, HOSTILE))
    failed = add_image(store, state="failed", reason=HOSTILE, **dict.fromkeys(fields, HOSTILE))
    for path in (
        "/",
        "/images",
        f"/images?text={HOSTILE}",
        f"/images/{analysed}",
        f"/images/{failed}",
        "/drift",
    ):
        page = admin.get(path).text
        assert "&lt;img src=x" in page and "<img src=x" not in page, path
    admin.submit(f"/images/{analysed}/feedback", label="pneumonia", answer="present")
    [_, line] = admin.get("/agreement/feedback.csv").text.splitlines()
    assert not re.search(r'[=+@;"<]|(^|,)-', line.replace(str(store.data_dir), ""))


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/images?from=yesterday", 400),
        ("/images?state=lost", 400),
        ("/images?text=%00", 400),
        ("/images?after=" + "9" * 30, 200),
        ("/images?text=a&after=7", 200),
        ("/images/" + "9" * 30, 404),
        ("/audit?image=" + "9" * 30, 200),
        ("/agreement?threshold=nan", 400),
    ],
)
def test_odd_addresses_get_a_plain_answer(admin, path, status):
    assert admin.get(path).status_code == status


@pytest.mark.parametrize("state", ["not_analyzed", "skipped", "failed"])
def test_an_image_without_a_result_never_looks_negative(store, reader, state):
    image = add_image(store, state=state, reason="The lungs are cut off.")
    page = words(reader.get(f"/images/{image}"))
    assert "The lungs are cut off. This is not a negative result" in page and "bsent" not in page
    assert reader.submit(f"/images/{image}/feedback", label="pneumonia", answer="absent").status_code == 409


def test_feedback_becomes_local_figures(store, reader):
    bundles.adopt(store, None)
    with store.db.read() as session:
        digest = bundles.roles(session)[BundleRole.ACTIVE]
    for probability, call, answers, bundle in [
        (0.95, "present", ["absent", "present"], digest),
        (0.8, "present", ["absent"], digest),
        (0.4, "undetermined", ["present"], digest),
        (0.25, "absent", ["present"], digest),
        (0.1, "absent", ["absent"], digest),
        (0.1, "absent", ["present", "withdrawn"], digest),
        (0.1, "absent", ["present"], "another"),
    ]:
        image = add_image(store, pneumonia_probability=probability, pneumonia_call=call, bundle=bundle)
        for answer in answers:
            assert (
                reader.submit(f"/images/{image}/feedback", label="pneumonia", answer=answer).status_code
                == 204
            )
    page = words(reader.get("/agreement?threshold=0.22"))
    assert "Sensitivity 1 of 3 33% (6% to 79%) Specificity 1 of 2 50%" in page
    assert "0.22 Yours 100% (44% to 100%) 50% (9% to 91%) 0 1" in page


def test_the_export_is_a_training_table_that_keeps_a_patient_in_one_split(store, admin, monkeypatch):
    monkeypatch.setattr(feedback, "EXPORT_BATCH", 7)
    images = [
        add_image(store, patient_id=f"SECRET{n // 2}", issuer=str(n), device="PACS · A") for n in range(80)
    ]
    with store.db.write() as session:
        for image in images:
            feedback.give(session, image, "pneumonia", image % 2 == 1, "ray")
        feedback.give(session, images[0], "covid19", False, "ray")
        session.execute(update(Image).where(Image.id.in_(images[-2:])).values(purged_at=now()))
    text = admin.get("/agreement/feedback.csv").text
    table = list(csv.DictReader(io.StringIO(text)))
    assert list(table[0]) == ["image", "split", "patient", "source", "pneumonia", "covid19"]
    assert [(row["pneumonia"], row["covid19"]) for row in table[:2]] == [("1", "0"), ("0", "")]
    assert table[0]["image"] == str(store.spool.source(rows(store, Image)[0].folder))
    assert len(table) == 78 and len({(row["patient"], row["split"]) for row in table}) == 39
    assert "SECRET" not in text and admin.get("/agreement/feedback.csv").text == text
    assert ("ada", "exported feedback", None) in actions(store)


def test_uploads_are_taken_or_refused_one_by_one_and_sent_nowhere(store, admin):
    files = [(io.BytesIO(b"no DICOM"), "Doe.txt"), (io.BytesIO(encode(chest(1024))), "../chest.dcm")]
    page = words(admin.submit("/upload", follow=True, files=files))
    assert "File 1 of 2 was not taken" in page and "1 of 2 files taken" in page
    assert [(image.via, image.caller, image.route) for image in rows(store, Image)] == [("upload", "ada", {})]
    assert admin.get("/images/1/source").data[128:132] == b"DICM"
    assert admin.submit("/login", name=(io.BytesIO(bytes(2 << 20)), "large")).status_code == 413


def test_failures_are_retried_resent_and_reanalysed_many_at_a_time(store, admin, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 2)
    done, *failed = add_image(store), *(add_image(store, state="failed", reason="Broken.") for _ in range(7))
    with store.db.write() as session:
        session.add(Delivery(image_id=done, destination="pacs", kind="sr", state="failed", error="Refused."))
    assert "1 result not delivered to pacs Refused." in words(admin.get(f"/images/{done}"))
    assert "Only a failed image" in admin.submit("/images", follow=True, action="retry", image=done).text
    assert "1 result queued" in admin.submit("/images", follow=True, action="resend", image=done).text
    assert "2 images queued" in admin.submit("/images", follow=True, action="retry", image=failed[:2]).text
    assert "5 images queued" in admin.submit("/images/retry-all", follow=True).text
    admin.submit("/images", action="reanalyse", image=done)
    assert {image.state for image in rows(store, Image)} == {"queued"}
    assert rows(store, Delivery)[0].state == "pending"


def test_a_destination_is_echoed_paused_and_given_up_only_once_retired(store, admin, pacs):
    assert "Reachable" in admin.submit("/destinations/echo", follow=True, name="pacs").text
    pacs.stop()
    assert "Unreachable" in admin.submit("/destinations/echo", follow=True, name="pacs").text
    pacs.start()
    assert admin.submit("/destinations/echo", name="X@127.0.0.1:1").status_code == 400
    for action, paused in (("pause", True), ("resume", False)):
        admin.submit(f"/destinations/{action}", name="pacs")
        assert rows(store, outbox.DestinationState)[0].paused is paused
    image = add_image(store)
    with store.db.write() as session:
        session.add_all(Delivery(image_id=image, destination=name, kind="sr") for name in ("pacs", "old"))
    for name in ("pacs", "old"):
        admin.submit("/destinations/discard", name=name)
    assert [delivery.destination for delivery in rows(store, Delivery)] == ["pacs"]


def test_a_bundle_is_installed_shadowed_promoted_and_rolled_back(store, admin, tmp_path):
    def roles():
        with store.db.read() as session:
            return bundles.roles(session)

    bundles.adopt(store, None)
    shipped = roles()["active"]
    assert "not a whole bundle" in admin.submit("/bundles/install", follow=True, directory=str(tmp_path)).text
    admin.submit("/bundles/install", directory=str(archive.another_bundle(tmp_path / "new")))
    new = re.search(r'name="digest" value="(\w+)"', admin.get("/bundles").text)[1]
    admin.submit("/bundles/shadow", digest=new)
    assert roles() == {"active": shipped, "shadow": new}
    admin.submit("/bundles/promote", digest=new)
    assert roles() == {"active": new}
    admin.submit("/bundles/roll-back")
    assert roles() == {"active": shipped}
    assert [action.split()[0] for _, action, _ in actions(store)] == [
        "installed",
        "started",
        "promoted",
        "rolled",
    ]


def test_the_trail_says_who_looked_and_outlives_an_erasure(store, admin):
    first, _, other = (
        add_image(store, patient_id=name, patient_name="Doe^Jo") for name in ("P1", "P1", "P2")
    )
    admin.get("/images?text=Doe")
    for path in ("", "/picture.jpg", ""):
        admin.get(f"/images/{first}{path}", headers={"X-Refresh": "1"})
    admin.submit(f"/images/{first}/feedback", label="covid19", answer="present")
    admin.submit(f"/images/{first}/erase")
    assert [image.id for image in rows(store, Image)] == [other] and not rows(store, feedback.Verdict)
    assert actions(store) == [
        ("ada", "listed images", None),
        *(("ada", action, first) for action in ("viewed", "gave feedback", "erased a patient")),
    ]
    assert not re.search("Doe|P1|present", words(admin.get("/audit")))


def test_health_means_progress(settings, store):
    parts = {"listener": True}
    client = visitor(create_app(settings, store, Intake(store, settings), lambda: parts))
    assert client.get("/healthz").json["status"] == "ok"
    add_image(store, state="queued", queued_at=now() - timedelta(minutes=10))
    with store.db.write() as session:
        session.add(Worker(name="alive but idle", device="cpu"))
    response = client.get("/healthz")
    assert response.status_code == 503 and "no worker is finishing" in response.json["checks"]["progress"]
    with store.db.write() as session:
        session.execute(update(Worker).values(progress_at=now()))
    assert client.get("/healthz").status_code == 200
    parts["listener"] = False
    assert client.get("/healthz").status_code == 503 and metrics(client)["pacsai_healthy",] == 0


def test_metrics_count_outcomes_and_hold_no_patient_data(any_settings, any_store):
    client = visitor(create_app(any_settings, any_store, Intake(any_store, any_settings)))
    add_image(any_store, state="queued", patient_name="SECRET", patient_id="SECRET", accession="SECRET")
    with any_store.db.write() as session:
        for outcome, seconds in (("analyzed", 0.11), ("analyzed", 0.13), ("analyzed", 1e6), ("failed", 1)):
            tallies.count_outcome(session, outcome, seconds)
        assert tallies.last_day(session)[0].latency(0.5) == pytest.approx(0.1375)
    found = metrics(client)
    assert found["pacsai_images_total", "analyzed"] == found["pacsai_latency_seconds_count",] == 3
    assert found["pacsai_latency_seconds_bucket", "0.15"] == 2
    assert found["pacsai_images_total", "failed"] == found["pacsai_queue_depth",] == 1
    assert "SECRET" not in client.get("/metrics").text + client.get("/healthz").text
