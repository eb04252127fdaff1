import shutil
from datetime import timedelta

import pytest
from sqlalchemy import update

from pacsai.config.retention import RetentionSettings
from pacsai.errors import PacsaiError
from pacsai.intake import Intake
from pacsai.storage import jobs, retention
from pacsai.storage.base import now
from pacsai.storage.schema import Delivery, DeliveryState, Image, Result
from pacsai.storage.store import Store
from tests.images import chest
from tests.storage.helpers import claim, finish, routed_intake, rows, send, spooled

ROOMY = {"keep_free_mb": 1, "reserve_mb": 1}


def add(store, settings, delivery=DeliveryState.DELIVERED, days=0, dataset=None, **attributes):
    """One analysed image, or a queued one when `delivery` is None."""
    image_id = send(routed_intake(store, settings), dataset, **attributes).image_id
    if delivery:
        finish(store, claim(store)[0])
    with store.db.write() as session:
        session.execute(update(Image).where(Image.id == image_id).values(received_at=now() - timedelta(days)))
        if delivery:
            session.execute(update(Delivery).where(Delivery.image_id == image_id).values(state=delivery))


def with_files(store):
    kept = [image.id for image in rows(store) if store.spool.source(image.folder).exists()]
    assert kept == [image.id for image in rows(store) if image.purged_at is None]
    return kept


@pytest.mark.parametrize(
    "policy", [ROOMY, ROOMY | {"max_gb": 1e-9, "file_days": 999}, {"keep_free_mb": 2**40, "file_days": 999}]
)
def test_nothing_unfinished_or_undelivered_is_removed(any_store, settings, policy):
    for state in (*DeliveryState, None):
        add(any_store, settings, state, days=400)
    assert retention.apply(any_store, RetentionSettings(**policy)) == 1
    assert DeliveryState.DELIVERED not in {delivery.state for delivery in rows(any_store, Delivery)}
    assert len(with_files(any_store)) == len(DeliveryState)


def test_files_go_first_and_records_later(any_store, settings):
    dataset = chest(272)
    add(any_store, settings, days=366)
    add(any_store, settings, days=31, dataset=dataset)
    add(any_store, settings, days=29)
    retention.apply(any_store, RetentionSettings(**ROOMY))
    assert [image.id for image in rows(any_store)] == [2, 3]
    assert with_files(any_store) == [3]
    assert spooled(any_store) == ["1-1-report.dcm", "source.dcm"]
    assert jobs.reanalyse(any_store, [2]) == 0
    assert send(routed_intake(any_store, settings), dataset).duplicate


def test_disk_use_removes_the_oldest_and_no_more_than_needed(store, settings, monkeypatch):
    for _ in range(5):
        add(store, settings)
    size = rows(store)[0].size
    retention.apply(store, RetentionSettings(max_gb=3.5 * size / 2**30, **ROOMY))
    assert with_files(store) == [3, 4, 5]
    nearly_enough = shutil.disk_usage("/")._replace(free=2**20 - size // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_enough)
    retention.apply(store, RetentionSettings(**ROOMY))
    assert with_files(store) == [4, 5]


def test_erasing_a_patient_leaves_no_trace_and_spares_others(any_store, settings):
    patient = {"PatientID": "ERASE-ME", "PatientName": "Gone^Soon", "IssuerOfPatientID": "NORTH"}
    add(any_store, settings, PatientID="OTHER")
    add(any_store, settings, **patient)
    add(any_store, settings, DeliveryState.PENDING, **patient)
    assert retention.erase_patient(any_store, "ERASE-ME", "SOUTH") == 0
    assert retention.erase_patient(any_store, "ERASE-ME") == 2
    assert [len(rows(any_store, table)) for table in (Image, Result, Delivery)] == [1, 1, 1]
    for path in any_store.data_dir.rglob("*"):
        assert not path.is_file() or not (b"ERASE-ME" in path.read_bytes() or b"Gone" in path.read_bytes())
    assert send(Intake(any_store, settings)).image_id == 4


def test_an_empty_patient_id_erases_nothing(store, settings):
    add(store, settings, PatientID="")
    with pytest.raises(PacsaiError, match="Give a patient id"):
        retention.erase_patient(store, " ")
    assert with_files(store) == [1]


def test_what_a_dead_process_left_is_swept_and_a_live_ones_is_not(store, settings):
    other = Store.open(settings)
    intake = Intake(other, settings)
    send(intake)
    committed = rows(store)[0].folder
    partial, uncommitted = intake.begin(), intake.begin()
    for stopped_in in (other.spool.admit(uncommitted.path), other.spool.pending(committed)):
        with pytest.raises(KeyboardInterrupt), stopped_in:
            raise KeyboardInterrupt
    before = spooled(store)
    retention.sweep(store)
    assert spooled(store) == before and len(before) == 5
    other.close()
    retention.sweep(store)
    assert spooled(store) == ["source.dcm"] and with_files(store) == [1]
    assert not partial.path.parent.exists()
    partial.discard(), uncommitted.discard()
