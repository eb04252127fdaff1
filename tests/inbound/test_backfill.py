"""Backfill from a real Orthanc, by each method."""

import pytest
from pydicom import uid
from sqlalchemy import update
from typer.testing import CliRunner

from pacsai.cli import app
from pacsai.errors import PacsaiError
from pacsai.network.backfill import job, selection, web
from pacsai.network.listener import Listener
from pacsai.storage.schema import Image, Priority, State, Via
from pacsai.storage.spool import Spool
from tests.images import chest, dose_report, encode, leg
from tests.inbound.doors import Doors
from tests.peers import HOST, Orthanc, free_port

FIRST = chest(256, StudyDate="20200105", AccessionNumber="A1")
SECOND = chest(256, syntax=uid.JPEG2000Lossless, StudyDate="20200106", AccessionNumber="A2")
THIRD = chest(256, StudyDate="20200106", AccessionNumber="A3")
CHESTS = (FIRST, SECOND, THIRD)
OTHERS = (
    dose_report(StudyInstanceUID=FIRST.StudyInstanceUID, StudyDate="20200105", AccessionNumber="A1"),
    leg(256, StudyDate="20200107", BodyPartExamined="KNEE"),
    chest(256, StudyDate="20200108", Modality="CT", SOPClassUID=uid.CTImageStorage),
    chest(256, StudyDate="20200301"),
)
JANUARY = ("--since", "2020-01-01", "--until", "20200131")
METHODS = pytest.mark.parametrize("method", ["get", "move", "dicomweb"])


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("archive")) as archive:
        for dataset in (*CHESTS, *OTHERS):
            archive.upload(encode(dataset))
        yield archive


@pytest.fixture
def node(tmp_path, archive):
    with Doors(tmp_path) as node:
        archive.know("node", "PACSAI", node.port)
        yield node


@pytest.fixture
def backfill(node, archive):
    def run(method, *arguments, source=None):
        source = source or (archive.dicomweb_url if method == "dicomweb" else archive.address)
        flags = ["--data-dir", node.settings.data_dir, "--method", "move" if method == "move" else "get"]
        command = map(str, ["backfill", source, *flags, *arguments])
        return CliRunner().invoke(app, list(command), catch_exceptions=False).stdout

    return run


def held(node):
    return {row.sop_instance_uid for row in node.rows()}


def uids(*datasets):
    return {each.SOPInstanceUID for each in datasets}


@METHODS
def test_only_the_chests_of_those_dates_are_fetched_and_only_once(node, backfill, method, monkeypatch):
    # So low that spans are halved, queries cancelled and answers paged.
    monkeypatch.setattr(selection, "TRUSTED_MATCHES", 3)
    monkeypatch.setattr(web, "PAGE", 1)
    output = backfill(method, *JANUARY)
    assert "Studies found: 5. Those that may hold a radiograph: 4." in output
    assert "Studies fetched: 3 (3 images). Fetched before: 0. Without a chest radiograph: 1." in output
    assert held(node) == uids(*CHESTS)
    assert {(row.via, row.priority, row.state) for row in node.rows()} == {
        (Via.BACKFILL, Priority.BACKFILL, State.QUEUED)
    }
    assert node.row(SECOND).transfer_syntax_uid == uid.JPEG2000Lossless
    assert "Studies fetched: 0 (0 images). Fetched before: 3." in backfill(method, *JANUARY)


@METHODS
def test_a_full_disk_stops_it_and_the_next_run_resumes(node, backfill, method, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(PacsaiError, match=r"disk is full|not fetched"):
        patch.setattr(Spool, "has_room", lambda *_: not node.rows())
        backfill(method, *JANUARY)
    assert len(held(node)) == 1
    assert "Studies fetched: 2 (2 images). Fetched before: 1." in backfill(method, *JANUARY)
    assert held(node) == uids(*CHESTS)
    assert not node.partial_files()


@pytest.mark.parametrize("method", ["get", "dicomweb"])
def test_by_accession_from_a_flag_and_from_a_windows_file(node, backfill, method, tmp_path):
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbfA1 \r\n\r\nUNKNOWN\r\n")
    output = backfill(method, "--accession", "A3", "--accessions", tmp_path / "list.txt")
    assert held(node) == uids(FIRST, THIRD)
    assert "1 of 3 accession numbers" in output


def test_results_go_to_the_archive_and_not_to_the_worklist(node, backfill, archive, tmp_path):
    (tmp_path / "pacsai.toml").write_text(
        f'[destinations.pacs]\naddress = "{archive.address}"\ncallers = ["ORTHANC"]\n'
        f'[destinations.ris]\naddress = "{HOST}:{free_port()}"\nprotocol = "hl7"\n'
    )
    output = backfill("get", "--accession", "A1", "--config", tmp_path / "pacsai.toml", source="pacs")
    assert "Results go to: pacs." in output
    assert list(node.row(FIRST).route) == ["pacs"]


def test_it_waits_while_the_queue_is_long(node, backfill, monkeypatch):
    seen = []

    def catch_up(_):
        seen.append(len(node.rows()))
        with node.store.db.write() as session:
            session.execute(update(Image).values(state=State.ANALYZED))

    monkeypatch.setattr(job, "sleep", catch_up)
    backfill("get", *JANUARY, "--max-queued", 2)
    assert (seen, len(node.rows())) == ([2], 3)


def test_a_dry_run_fetches_nothing(node, backfill):
    assert "Studies found: 5." in backfill("get", *JANUARY, "--dry-run")
    assert not node.rows()


def test_moved_images_that_would_pass_for_live_ones_stop_it(node, backfill, monkeypatch):
    begin = Listener._begin
    monkeypatch.setattr(Listener, "_begin", lambda self, caller, command: begin(self, caller, {}))
    with pytest.raises(PacsaiError, match="Move Originator"):
        backfill("move", *JANUARY)
    assert len(node.rows()) == 1


def test_mistakes_are_explained(node, backfill, archive):
    for arguments, source, reason in [
        ((), None, "either --since"),
        (("--since", "2020-02-01", "--until", "2020-01-01"), None, "is after"),
        (("--accession", "A*"), None, "cannot be empty, or hold"),
        (("--accessions", "missing.txt"), None, "Cannot read"),
        (JANUARY, "pacs", "The source must be"),
        (JANUARY, f"ORTHANC@{HOST}:{free_port()}", "Cannot reach"),
        (JANUARY, f"{archive.url}/wrong", "HTTP 404"),
        ((*JANUARY, "--ae-title", "STRANGER"), None, "STRANGER"),
    ]:
        with pytest.raises(PacsaiError, match=reason):
            backfill("get", *arguments, source=source)
    assert not node.rows()
