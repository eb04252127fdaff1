import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydicom.uid import ImplicitVRLittleEndian
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

import pacsai.intake
from pacsai.config.destinations import Destination
from pacsai.config.retention import RetentionSettings
from pacsai.errors import Unreadable
from pacsai.intake import Intake, Origin, OutOfResources
from pacsai.storage import retention, spool
from pacsai.storage.schema import Priority, State, Via
from pacsai.storage.store import Store
from tests.images import chest, compress, dose_report, edit, encode, item, set_pixels
from tests.storage.helpers import routed_intake, rows, send, spooled

SITES = {
    name: Destination(address=f"{name}@127.0.0.1:4242", callers=[name.upper()]) for name in ("north", "south")
}


def test_an_image_is_stored_unchanged_and_queued(any_store, settings):
    dataset = chest(272, PatientName="Müller^Jürgen", SpecificCharacterSet="ISO_IR 100", StationName="ROOM 1")
    receipt = send(routed_intake(any_store, settings), dataset)
    (image,) = rows(any_store)
    assert (receipt.image_id, receipt.sop_instance_uid) == (image.id, dataset.SOPInstanceUID)
    assert any_store.spool.source(image.folder).read_bytes() == encode(dataset)
    assert (image.state, image.name_key, image.device) == (State.QUEUED, "müller jürgen", "MODALITY · ROOM 1")
    assert image.route == {"pacs": ["heatmap", "lungs", "seg", "sr"]}
    assert spooled(any_store) == ["source.dcm"]


def test_the_file_is_synced_then_renamed_then_its_folders_synced_and_only_then_committed(
    store, intake, monkeypatch
):
    steps = []
    fsync, rename = os.fsync, os.rename
    assert store.spool.incoming
    monkeypatch.setattr(os, "fsync", lambda fd: (steps.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "rename", lambda *paths: (steps.append("rename"), rename(*paths)))

    @event.listens_for(store.db.engine, "commit")
    def commit(connection):
        steps.append(("commit", connection.connection.execute("PRAGMA synchronous").fetchone()[0]))

    with store.db.write(durable=False):
        pass
    send(intake)
    source = store.spool.source(rows(store)[0].folder)
    file, folder, shard = (path.stat().st_ino for path in (source, source.parent, source.parent.parent))
    normal, full = 1, 2
    assert steps == [("commit", normal), file, "rename", folder, shard, ("commit", full)]


@pytest.mark.parametrize(
    "change",
    [
        lambda dataset: dataset,
        lambda dataset: compress(dataset, ImplicitVRLittleEndian),
        lambda dataset: edit(dataset, RetrieveAETitle="ARCHIVE", StudyStatusID="READ"),
        lambda dataset: dataset.add_new(0x00110010, "LO", "AN ARCHIVE") or dataset,
    ],
    ids=["identical", "implicit VR", "archive's notes", "private tag"],
)
def test_the_same_image_again_is_a_duplicate(store, intake, change):
    dataset = chest(272, AnatomicRegionSequence=[item(CodeValue="816094009", CodeMeaning="Chest")])
    first, second = send(intake, dataset), send(intake, change(dataset))
    assert (first.duplicate, second.duplicate, second.image_id) == (False, True, first.image_id)
    assert spooled(store) == ["source.dcm"]


def one_pixel_brighter(dataset):
    pixels = dataset.pixel_array.copy()
    pixels[-1, -1] += 1
    return set_pixels(dataset, pixels, dataset.BitsStored)


@pytest.mark.parametrize(
    "change",
    [
        one_pixel_brighter,
        {"PatientID": "CORRECTED"},
        {"PatientName": "Corrected^Name"},
        {"IssuerOfPatientID": "HOSPITAL"},
        {"PatientBirthDate": "19500102"},
        {"AccessionNumber": "A2"},
        {"StudyInstanceUID": "1.2.3"},
        {"PhotometricInterpretation": "MONOCHROME2"},
        {"PatientOrientation": ["R", "F"]},
        {"SOPInstanceUID": "1.2.3.4"},
    ],
    ids=lambda change: getattr(change, "__name__", None) or next(iter(change)),
)
def test_a_corrected_image_is_kept_beside_the_first(store, intake, change):
    dataset = chest(272)
    send(intake, dataset)
    assert not send(intake, change(dataset) if callable(change) else edit(dataset, **change)).duplicate
    assert [image.state for image in rows(store)] == [State.QUEUED] * 2


def test_senders_racing_with_one_image_make_one_job(any_store, settings):
    intake, dataset = routed_intake(any_store, settings), encode(chest(272))
    origin = Origin(Via.DIMSE, "MODALITY")
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda _: intake.accept_stream(io.BytesIO(dataset), origin), range(16)))
    assert sum(not receipt.duplicate for receipt in receipts) == 1
    assert len(rows(any_store)) == 1
    assert spooled(any_store) == ["source.dcm"]


def test_a_duplicate_still_reaches_a_destination_that_has_not_had_it(store, settings):
    intake, dataset = routed_intake(store, settings, SITES), chest(272)
    send(intake, dataset, "admin", Via.UPLOAD)
    for caller in ("NORTH", "SOUTH", "NORTH", "SOUTH"):
        send(intake, dataset, caller)
    assert [list(image.route) for image in rows(store)] == [[], ["north"], ["south"]]


def test_a_live_duplicate_lifts_a_backfill_job_and_reaches_the_worklist(store, settings):
    ris = {"ris": Destination(protocol="hl7", address="127.0.0.1:2575")}
    intake, dataset = routed_intake(store, settings, ris), chest(272)
    send(intake, dataset, via=Via.BACKFILL, priority=Priority.BACKFILL)
    send(intake, dataset)
    assert [image.priority for image in rows(store)] == [Priority.LIVE] * 2
    assert [list(image.route) for image in rows(store)] == [[], ["ris"]]


def test_shadow_mode_routes_nowhere(store, settings):
    send(routed_intake(store, settings, shadow=True))
    assert rows(store)[0].route == {}


def test_the_rest_of_a_study_is_recorded_and_skipped_but_a_child_is_queued_for_a_notice(store, intake):
    for dataset in (dose_report(), chest(272, ViewPosition="LL"), chest(272, PatientAge="009Y")):
        send(intake, dataset)
    assert [(image.state, image.reason_code) for image in rows(store)] == [
        (State.SKIPPED, "not_a_radiograph"),
        (State.SKIPPED, "view"),
        (State.QUEUED, None),
    ]


def test_odd_header_text_is_stored_and_never_becomes_a_path(any_store, settings):
    odd = {"SOPInstanceUID": "../../x", "PatientID": os.urandom(4000).hex(), "SeriesNumber": "99999999999"}
    send(Intake(any_store, settings), caller="../..", **odd)
    (image,) = rows(any_store)
    assert image.folder.isalnum() and image.sop_instance_uid == "../../x"


@pytest.mark.parametrize("content", [b"", b"not DICOM at all" * 100])
def test_what_is_not_dicom_is_refused_and_leaves_nothing(store, intake, content):
    with pytest.raises(Unreadable):
        intake.accept_stream(io.BytesIO(content), Origin(Via.STOW, "viewer"))
    assert not rows(store) and not spooled(store)


def test_an_object_past_the_size_limit_is_refused(store, intake, monkeypatch):
    monkeypatch.setattr(pacsai.intake, "MAX_OBJECT_BYTES", 1000)
    with pytest.raises(Unreadable) as refusal:
        send(intake)
    assert refusal.value.code == "too_large" and not spooled(store)


def test_the_reserve_is_kept_for_results(settings):
    huge = settings.model_copy(update={"retention": RetentionSettings(reserve_mb=2**40, keep_free_mb=2**40)})
    with Store.open(huge) as store, pytest.raises(OutOfResources, match="disk is full"):
        send(Intake(store, huge))


@pytest.mark.parametrize("failing", ["fsync", "rename", "commit"])
def test_a_failed_step_is_no_success_and_is_swept(store, intake, monkeypatch, failing):
    def fail(*_):
        error = OSError(errno.ENOSPC, "No space left on device")
        raise OperationalError("COMMIT", None, error) if failing == "commit" else error

    assert isinstance(store.spool.incoming, Path)
    with monkeypatch.context() as patch, pytest.raises(OutOfResources):
        if failing == "commit":
            patch.setattr(store.db.engine.dialect, "do_commit", fail)
        else:
            patch.setattr(os, failing, fail)
        send(intake)
    monkeypatch.setattr(spool, "ABANDONED_SECONDS", -1)
    retention.sweep(store)
    assert not rows(store) and not spooled(store)
    assert not send(intake).duplicate
