import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pydicom
import pytest
from pydicom import Dataset, uid
from pynetdicom import build_context, build_role
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance, Verification

from pacsai.errors import PacsaiError
from pacsai.intake import Intake
from pacsai.network import transport
from pacsai.network.dimse import Entity, NoContextAccepted, PeerError
from pacsai.network.listener import Listener
from pacsai.radiograph.syntaxes import TRANSFER_SYNTAXES
from pacsai.storage.schema import Priority, State, Via
from pacsai.storage.spool import Spool
from tests.images import chest, dose_report, edit, save
from tests.inbound import wire
from tests.inbound.doors import Doors, dcmtk
from tests.inbound.wire import Wire
from tests.peers import HOST, free_port, wait_until

CR = uid.ComputedRadiographyImageStorage


def test_dcmtk_echoes_and_stores(doors, tmp_path):
    image = chest(1024)
    assert dcmtk("echoscu", doors.port).returncode == 0
    sent = dcmtk("storescu", doors.port, save(image, tmp_path / "a.dcm"), flags=["-aet", "ROOM1"])
    assert sent.returncode == 0, sent.stderr
    row = doors.row(image)
    assert (row.state, row.via, row.caller, row.priority) == (State.QUEUED, Via.DIMSE, "ROOM1", Priority.LIVE)
    assert pydicom.dcmread(doors.store.spool.source(row.folder)) == image
    assert not doors.partial_files()


def test_orthanc_sends_a_whole_study(doors, orthanc):
    image = chest(syntax=uid.JPEGLosslessSV1)
    report = dose_report(StudyInstanceUID=image.StudyInstanceUID)
    orthanc.know("doors", "PACSAI", doors.port)
    names = [orthanc.upload(save(each, orthanc.directory / "upload.dcm")) for each in (image, report)]
    assert orthanc.post("/modalities/doors/store", {"Resources": names})["FailedInstancesCount"] == 0
    assert doors.row(image).transfer_syntax_uid == uid.JPEGLosslessSV1
    assert (doors.row(image).state, doors.row(report).state) == (State.QUEUED, State.SKIPPED)


@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_an_image_is_kept_as_it_was_sent(doors, syntax):
    image = chest(256, syntax=syntax)
    assert doors.send(image).Status == 0
    kept = pydicom.dcmread(doors.store.spool.source(doors.row(image).folder))
    assert (kept.file_meta.TransferSyntaxUID, kept.PixelData.rstrip(b"\0")) == (
        syntax,
        image.PixelData.rstrip(b"\0"),
    )


@pytest.mark.parametrize(
    "sop_class",
    [uid.CTImageStorage, "1.2.840.10008.5.1.4.1.1.6", "1.2.840.10008.5.1.4.1.1.999", "1.3.12.2.1107.5.9.1"],
    ids=["ct", "retired", "future", "private"],
)
def test_any_storage_class_is_accepted_and_skipped(doors, sop_class):
    other = dose_report(SOPClassUID=sop_class)
    assert doors.send(other).Status == 0
    assert doors.row(other).state is State.SKIPPED


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian], uid.ExplicitVRLittleEndian),
        ([uid.ImplicitVRLittleEndian, uid.JPEGBaseline8Bit], uid.ImplicitVRLittleEndian),
        ([uid.JPEG2000Lossless, uid.ExplicitVRLittleEndian], uid.JPEG2000Lossless),
        ([uid.DeflatedExplicitVRLittleEndian, uid.MPEG2MPML, uid.RLELossless], uid.RLELossless),
    ],
)
def test_the_sender_is_not_made_to_recompress(doors, offered, chosen):
    with doors.association(build_context(CR, offered), build_context(CR, uid.JPEGLSLossless)) as association:
        assert [each.transfer_syntax for each in association.accepted_contexts] == [
            [chosen],
            [uid.JPEGLSLossless],
        ]


def test_no_text_from_a_peer_becomes_a_path(doors):
    image = chest(256, SOPInstanceUID="../../../escaped", StudyInstanceUID="..", PatientID="../patient")
    with doors.association(build_context(CR), caller="../caller") as association:
        assert association.send_c_store(image).Status == 0
    names = {path.name for path in doors.settings.data_dir.parent.parent.rglob("*")}
    assert not [name for name in names if name.startswith(("escaped", "patient", "caller"))]
    assert doors.store.spool.source(doors.row(image).folder).exists()


def test_an_unreadable_object_holds_up_nothing(doors):
    image = chest(256)
    with Wire(doors.port) as sender:
        sender.send(wire.store_command(image), wire.fragment(wire.LAST_DATA, b"not a data set"))
        assert sender.status() == 0xC000
        sender.send(wire.store_command(image, CommandDataSetType=0x0101))
        assert sender.status() == 0xC000
        sender.send(wire.store_command(image), wire.fragment(wire.LAST_DATA, wire.content_of(image)))
        assert sender.status() == 0
    assert not doors.partial_files()


def test_a_dropped_link_leaves_no_file(doors):
    image = chest(256)
    before = len(doors.rows())
    with Wire(doors.port) as sender:
        sender.send(wire.store_command(image), wire.fragment(wire.DATA_PART, wire.content_of(image)[:50_000]))
        wait_until(doors.partial_files)
    wait_until(lambda: not doors.partial_files())
    assert len(doors.rows()) == before


def test_a_full_disk_is_out_of_resources_until_there_is_room(doors, monkeypatch):
    image = chest(256)
    with doors.association(build_context(CR)) as association:
        with monkeypatch.context() as patch:
            patch.setattr(Spool, "has_room", lambda *_: False)
            refusal = association.send_c_store(image)
        assert (refusal.Status, "disk is full" in refusal.ErrorComment) == (0xA700, True)
        assert association.send_c_store(image).Status == 0


def test_our_own_fault_is_a_status_and_quotes_no_one(doors, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("Doe^Jane")

    monkeypatch.setattr(Intake, "admit", fail)
    with caplog.at_level(logging.DEBUG):
        refusal = doors.send(chest(256))
    assert refusal.Status == 0x0110
    assert "ValueError" in caplog.text
    assert "Doe" not in caplog.text + refusal.ErrorComment
    assert not doors.partial_files()


def test_what_we_asked_to_be_moved_goes_last(doors):
    ours, theirs = chest(256), chest(256)
    doors.send(ours, originator_aet="PACSAI", originator_id=1)
    doors.send(theirs, originator_aet="WORKSTATION", originator_id=1)
    assert (doors.row(ours).via, doors.row(ours).priority) == (Via.BACKFILL, Priority.BACKFILL)
    assert doors.row(theirs).priority == Priority.LIVE


def test_fifty_senders_at_once_are_all_served(doors):
    image = chest(256)
    messages = [
        (wire.store_command(edit(image, SOPInstanceUID=uid.generate_uid())), wire.content_of(image))
        for _ in range(50)
    ]
    before = len(doors.rows())
    with ExitStack() as stack:
        senders = [stack.enter_context(Wire(doors.port)) for _ in messages]
        for sender, (command, content) in zip(senders, messages, strict=True):
            sender.send(command, wire.fragment(wire.DATA_PART, content[:-2]))
        for sender, (_, content) in zip(senders, messages, strict=True):
            sender.send(wire.fragment(wire.LAST_DATA, content[-2:]))
        assert [sender.status() for sender in senders] == [0] * 50
    assert len(doors.rows()) == before + 50


def test_an_idle_association_sleeps(doors, monkeypatch):
    """Each end wakes once for its timers, where a polling loop would wake a thousand times."""
    timeouts, woken = threading.Semaphore(0), []

    def wait(*arguments, wait=transport.wait):
        ready = wait(*arguments)
        woken.append(ready)
        if not ready:
            timeouts.release()
        return ready

    with doors.association(build_context(Verification)) as association:
        monkeypatch.setattr(transport, "wait", wait)
        assert association.send_c_echo().Status == 0
        assert timeouts.acquire(timeout=120)
        assert len(woken) < 20


def test_stopping_lets_an_object_in_transit_finish(tmp_path):
    image = chest(256)
    content = wire.content_of(image)
    with Doors(tmp_path) as doors, Wire(doors.port) as busy, Wire(doors.port) as idle:
        busy.send(wire.store_command(image), wire.fragment(wire.DATA_PART, content[:-2]))
        wait_until(doors.partial_files)
        with ThreadPoolExecutor() as pool:
            stopping = pool.submit(doors.listener.stop)
            assert idle.is_ended()
            busy.send(wire.fragment(wire.LAST_DATA, content[-2:]))
            assert busy.status() == 0
            stopping.result()
        assert not doors.listener.alive
        assert doors.row(image).state is State.QUEUED


def test_a_commitment_report_reaches_its_handler(tmp_path):
    reports = []

    def handle(event):
        reports.append(event.event_information.TransactionUID)
        return 0, None

    def report(association, **information):
        content = Dataset()
        content.update(information)
        model = (StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
        return association.send_n_event_report(content, 1, *model)[0].Status

    role = build_role(StorageCommitmentPushModel, scp_role=True)
    with (
        Doors(tmp_path, on_commitment_report=handle) as doors,
        doors.association(build_context(StorageCommitmentPushModel), ext_neg=[role]) as association,
    ):
        assert report(association, TransactionUID="2.25.7") == 0
        assert report(association, RetrieveAETitle="NO TRANSACTION") == 0x0110
    assert reports == ["2.25.7"]


def test_a_taken_port_is_explained(doors):
    with pytest.raises(PacsaiError, match="--port"):
        Listener(doors.settings.model_copy(update={"port": doors.port}), doors.intake).start()


def test_a_failed_call_names_its_cause(doors):
    with pytest.raises(PeerError, match="refused"):
        Entity("US").connect(HOST, free_port(), "NOBODY", [build_context(Verification)])
    with pytest.raises(NoContextAccepted):
        Entity("US").connect(HOST, doors.port, "PACSAI", [build_context(CR, uid.MPEG2MPML)])
