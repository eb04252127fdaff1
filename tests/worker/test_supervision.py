"""A real node whose decoder misbehaves on certain patients."""

import os
import subprocess
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from pacsai.config.settings import load_settings
from pacsai.intake import Intake
from pacsai.storage import bundles
from pacsai.storage.schema import Image, ShadowScore, State, Worker
from tests.node import PACSAI, running_node
from tests.peers import Receiver, Redis, wait_until
from tests.storage.helpers import other_bundle, send

CONFIG = "[worker]\nthreads = 1\ntries = 2\ntimeout_seconds = 8\nmemory_mb = 300"


def intake_of(node):
    send_to = [value for flag, value in pairwise(node.command) if flag == "--send-to"]
    return Intake(node.store, load_settings(data_dir=node.data_dir, send_to=send_to))


def faulty_node(directory, *flags, config=CONFIG):
    path = os.pathsep.join(
        filter(None, [str(Path(__file__).parent / "faulty"), os.environ.get("PYTHONPATH")])
    )
    return running_node(directory, *flags, config=config, env={"PYTHONPATH": path})


@pytest.fixture(scope="module")
def pacs():
    with Receiver() as pacs:
        yield pacs


@pytest.fixture(scope="module")
def node(pacs, tmp_path_factory):
    with faulty_node(tmp_path_factory.mktemp("faulty"), "--send-to", pacs.address) as node:
        yield node


def analyse(node, *patients):
    ids = [send(intake_of(node), PatientID=patient).image_id for patient in patients]
    return [image for image in node.wait_until_settled() if image.id in ids]


@pytest.mark.parametrize(("patient", "code"), [("CRASH", "quarantined"), ("RAISE", "internal_error")])
def test_an_image_that_always_breaks_the_decoder_is_given_up_and_the_pacs_is_told(node, pacs, patient, code):
    bad, good = analyse(node, patient, "GOOD")
    assert (bad.state, bad.reason_code, good.state) == (State.FAILED, code, State.ANALYZED)
    assert sorted(each.Modality == "SR" for each in pacs.received if each.PatientID == patient) == [
        False,
        True,
    ]
    assert "Secret^Name" not in node.output()


@pytest.mark.parametrize(("patient", "logged"), [("HANG", "no progress"), ("GREEDY", "more than 300 MB")])
def test_a_worker_past_its_time_or_memory_is_replaced(node, patient, logged):
    (image,) = analyse(node, patient)
    assert (image.state, image.crashes) == (State.ANALYZED, 1)
    assert logged in node.output()


def test_the_worker_follows_shadow_promotion_and_roll_back(node, tmp_path):
    store = node.store
    candidate = bundles.install(store, other_bundle(tmp_path / "candidate", "candidate").directory).digest
    bundles.shadow(store, candidate)
    (first,) = analyse(node, "A")
    (score,) = wait_until(lambda: node.rows(ShadowScore))
    assert (score.image_id, score.bundle) == (first.id, candidate) and first.bundle != candidate
    assert score.pneumonia_probability == pytest.approx(first.pneumonia_probability)
    bundles.promote(store, candidate)
    assert analyse(node, "B")[0].bundle == candidate
    bundles.roll_back(store)
    assert analyse(node, "C")[0].bundle == first.bundle


def test_sigterm_finishes_the_job_in_hand_and_leaves_the_rest_queued(node):
    slow, waiting = (send(intake_of(node), PatientID=patient).image_id for patient in ("SLOW", "WAITING"))
    (held,) = node.rows(Image, Image.id == slow)
    wait_until(node.store.spool.file(held.folder, "tried").exists)
    children = node.children()
    assert node.stop() == 0
    assert not any(child.is_running() for child in children) and not node.rows(Worker)
    states = {image.id: (image.state, image.attempts) for image in node.rows(Image)}
    assert (states[slow], states[waiting]) == ((State.ANALYZED, 1), (State.QUEUED, 0))
    node.start()
    node.wait_until_settled()


def test_the_worker_does_not_outlive_a_killed_node(node):
    node.wait_for_workers()
    (child,) = node.children()
    node.kill()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_worker_with_another_bundle_says_so_and_later_takes_the_backlog_as_one_batch(tmp_path):
    own = other_bundle(tmp_path / "own", "own")
    config = '[worker]\nbundle = "own"\nbatch = 4\nthreads = 1'
    with Redis(tmp_path / "redis") as redis, running_node(tmp_path, config=config, broker=redis.url) as node:
        for _ in range(3):
            send(intake_of(node))
        with node.worker() as worker:
            (row,) = wait_until(lambda: node.rows(Worker, Worker.problem.is_not(None)))
            assert "is not the active one" in row.problem and "takes no job" in worker.output()
            assert [image.attempts for image in node.rows(Image)] == [0, 0, 0]
            bundles.promote(node.store, bundles.install(node.store, own.directory).digest)
            images = node.wait_until_settled(3)
            assert worker.stop() == 0
    assert {image.bundle for image in images} == {own.identity.digest}
    assert max(image.started_at for image in images) < min(image.finished_at for image in images)


def test_a_demanded_gpu_that_is_missing_ends_the_node_with_an_error(tmp_path):
    command = [*PACSAI, "serve", "--data-dir", tmp_path, "--port", "0", "--http-port", "0"]
    env = os.environ | {"PACSAI_WORKER__DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert run.returncode == 1 and "CUDA" in run.stderr.splitlines()[-1] and "Traceback" not in run.stderr
