"""DCMTK, the real node, and Orthanc."""

import subprocess
from collections import Counter
from contextlib import ExitStack

import cv2
import psutil
import pydicom
import pytest
import requests
from pydicom import uid

from pacsai.storage.schema import Image, Result, State
from pacsai.storage.spool import HEATMAP, LUNGS, PREVIEW
from tests.images import SAMPLES, SHARED_DICOM, chest, dose_report, encode, leg, save, validation_errors
from tests.node import running_node
from tests.peers import HOST, Orthanc, Redis, program, wait_until

FOUR_RESULTS = {
    uid.ComprehensiveSRStorage: 1,
    uid.SegmentationStorage: 1,
    uid.SecondaryCaptureImageStorage: 2,
}
SHARED = [
    path
    for pattern in ("chest-philips-*", "chest-nih-8bit*", "chest-nih-jpeg-baseline*")
    for path in sorted(SHARED_DICOM.glob(pattern))
]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc


@pytest.fixture(scope="module", params=["embedded", "celery"])
def running(request, orthanc, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        broker = stack.enter_context(Redis(directory / "redis")).url if request.param == "celery" else None
        node = stack.enter_context(running_node(directory, "--send-to", orthanc.address, broker=broker))
        if broker:
            stack.enter_context(node.worker())
        yield node


@pytest.fixture
def node(running, orthanc):
    orthanc.clear()
    return running


def dcmsend(node, *paths):
    """Returns the images that it added."""
    before = node.count(Image)
    subprocess.run([program("dcmsend"), "-aec", "PACSAI", HOST, str(node.port), *paths], check=True)
    return node.wait_until_settled(before)[before:]


@pytest.mark.parametrize("path", [SAMPLES / "RG1_UNCR.dcm", *SHARED], ids=lambda path: path.name)
def test_a_chest_comes_back_as_four_valid_results_in_its_study(node, orthanc, path):
    orthanc.upload(path)
    (image,) = dcmsend(node, path)
    source = pydicom.dcmread(path, stop_before_pixels=True)
    results = [each for each in orthanc.instances() if each.SOPInstanceUID != source.SOPInstanceUID]
    assert image.state is State.ANALYZED
    assert Counter(result.SOPClassUID for result in results) == FOUR_RESULTS
    assert len(orthanc.get("/patients")) == len(orthanc.get("/studies")) == 1
    for result in results:
        assert (result.PatientID, result.PatientName) == (source.PatientID, source.get("PatientName", ""))
        assert validation_errors(encode(result)) == []


def test_the_record_holds_the_scores_and_the_pictures(node, tmp_path):
    (image,) = dcmsend(node, save(chest(), tmp_path / "chest.dcm"))
    pneumonia = image.reading["findings"]["pneumonia"]
    assert (image.pneumonia_probability, image.pneumonia_call) == (
        pneumonia["probability"],
        pneumonia["call"],
    )
    assert image.bundle == image.reading["model"]["digest"] and image.reading["member_scores"]
    assert image.received_at <= image.started_at <= image.finished_at
    paths = [node.store.spool.file(image.folder, name) for name in (PREVIEW, LUNGS, HEATMAP)]
    wait_until(paths[0].exists)
    preview, lungs, heatmap = (cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in paths)
    assert preview.shape == lungs.shape == heatmap.shape
    assert set(lungs.flat) == {0, 1, 2}


def test_neither_our_results_nor_the_same_image_are_analysed_when_they_come_back(node, orthanc, tmp_path):
    source = save(chest(), tmp_path / "chest.dcm")
    (image,) = dcmsend(node, source)
    files = [
        node.store.spool.file(image.folder, r.file) for r in node.rows(Result, Result.image_id == image.id)
    ]
    returned = dcmsend(node, source, *files)
    assert [(each.state, each.reason_code) for each in returned] == [(State.SKIPPED, "own_result")] * 4
    assert len(orthanc.instances()) == 4


def test_of_a_routed_study_only_a_child_and_a_broken_chest_are_reported(node, orthanc, tmp_path):
    broken = chest(syntax=uid.JPEGLSLossless, PatientID="BROKEN")
    broken.PixelData = pydicom.encaps.encapsulate([bytes(1000)])
    study = [dose_report(), leg(BodyPartExamined=None), chest(PatientAge="007Y", PatientID="CHILD"), broken]
    images = dcmsend(node, *(save(dataset, tmp_path / f"{n}.dcm") for n, dataset in enumerate(study)))
    assert [image.state for image in images] == [
        State.SKIPPED,
        State.SKIPPED,
        State.NOT_ANALYZED,
        State.FAILED,
    ]
    assert all(image.reason and image.pneumonia_call is None for image in images)
    assert Counter(result.PatientID for result in orthanc.instances()) == {"CHILD": 2, "BROKEN": 2}


def test_it_is_healthy_on_loopback_and_logs_no_patient(node):
    assert requests.get(f"{node.url}/healthz", timeout=60).ok
    listening = [c for c in psutil.Process(node.process.pid).net_connections() if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == [HOST, HOST]
    logs = "".join(path.read_text() for path in node.directory.glob("*.log"))
    assert "analyzed" in logs
    assert not any(text in logs for text in ("CompressedSamples", "9RG1", "Traceback"))


def test_serve_loads_no_decoder_and_no_network(node):
    loaded = " ".join(mapping.path for mapping in psutil.Process(node.process.pid).memory_maps())
    assert "onnxruntime" not in loaded and "torch" not in loaded
