import csv
import random

import cv2
import numpy as np
from sqlalchemy import insert, select

from pacsai.dashboard.app import create_app
from pacsai.errors import Refusal
from pacsai.findings import Label
from pacsai.inference.bundle import Bundle
from pacsai.intake import Intake
from pacsai.monitoring.devices import survey
from pacsai.monitoring.drift import WINDOW, Sample
from pacsai.storage import bundles
from pacsai.storage.schema import Image, InstalledBundle
from tests.dashboard.archive import another_bundle
from tests.dashboard.visitors import add_user, visitor
from tests.images import SHARED_DICOM, needs_shared_data
from tests.monitoring.test_statistics import images


def receive(store, device, samples, via="dimse"):
    with store.db.write() as session:
        digest = session.scalar(select(InstalledBundle.digest).filter_by(role="active"))
        rows = [
            {
                **dict.fromkeys(("folder", "fingerprint"), random.randbytes(16).hex()),
                **dict(zip(("pneumonia_probability", "pneumonia_call", "novelty"), sample, strict=True)),
                **{"device": device, "via": via, "attempts": 1},
                "state": "analyzed" if sample.call else "not_analyzed",
                "bundle": digest if sample.call else None,
            }
            for sample in samples
        ]
        session.execute(insert(Image.__table__), rows)


def alerts(store):
    with store.db.read() as session:
        return {device.name: device.drift.alerts for device in survey(session)}


def test_only_the_shifted_device_alerts_until_its_change_is_accepted(any_settings, any_store):
    chance = random.Random(3)
    bundles.adopt(any_store, None)
    receive(any_store, "steady", images(chance, 2 * WINDOW))
    receive(any_store, "shifted", images(chance, WINDOW) + images(chance, WINDOW, sick=0.8))
    receive(any_store, "past studies", images(chance, WINDOW, novelty=5), via="backfill")
    add_user(any_store, "ada")
    admin = visitor(create_app(any_settings, any_store, Intake(any_store, any_settings)), "ada")
    assert "Images from shifted have drifted" in admin.get("/").text
    assert admin.get("/drift").text.count("The positive rate has changed.") == 1
    assert [
        line for line in admin.get("/metrics").text.splitlines() if line.startswith("pacsai_drift_alert")
    ] == [
        'pacsai_drift_alert{device="shifted"} 1.0',
        'pacsai_drift_alert{device="steady"} 0.0',
    ]
    admin.submit("/drift/restart", device="shifted")
    receive(any_store, "shifted", images(chance, 2 * WINDOW, sick=0.8))
    assert alerts(any_store) == {"shifted": [], "steady": []}


def test_another_bundles_scores_are_not_drift(store, tmp_path):
    chance = random.Random(4)
    bundles.adopt(store, None)
    receive(store, "room", images(chance, WINDOW))
    bundles.promote(store, bundles.install(store, another_bundle(tmp_path / "new")).digest)
    assert alerts(store) == {"room": []}
    receive(store, "room", images(chance, 2 * WINDOW, sick=0.8))
    assert alerts(store) == {"room": []}
    bundles.roll_back(store)
    assert alerts(store) == {"room": []}


def reprocessed(picture):
    """What a service visit might do to a device: a brighter curve and strong edge enhancement."""
    bright = (255 * (picture / 255) ** 0.6).astype(np.uint8)
    return cv2.addWeighted(bright, 3, cv2.GaussianBlur(bright, (0, 0), 3), -2, 0)


@needs_shared_data
def test_real_radiographs_alert_when_reprocessed_and_not_otherwise(store):
    from pacsai.inference.analyser import Analyser

    analyser = Analyser(Bundle.open(), "cpu", threads=1)

    def read(pictures):
        return [
            Sample(None, None, None)
            if isinstance(each, Refusal)
            else Sample(
                each.findings[Label.PNEUMONIA].probability, each.findings[Label.PNEUMONIA].call, each.novelty
            )
            for picture in pictures
            for each in analyser.read_batch([picture])
        ]

    with (SHARED_DICOM.parent / "findings.csv").open() as file:
        names = [row["image"] for row in csv.DictReader(file) if row["split"] == "validation"]
    paths = [SHARED_DICOM.parent / name for name in random.Random(5).sample(names, 2 * WINDOW)]
    pictures = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    bundles.adopt(store, None)
    baseline = read(pictures[:WINDOW])
    receive(store, "steady", baseline + read(pictures[WINDOW:]))
    receive(store, "shifted", baseline + read(map(reprocessed, pictures[WINDOW:])))
    found = alerts(store)
    assert found["shifted"] and not found["steady"], found
