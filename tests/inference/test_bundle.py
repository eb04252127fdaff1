import json
import shutil

import numpy as np
import onnx
import pytest

from pacsai.errors import BundleError, DeviceError
from pacsai.findings import Label
from pacsai.inference import runtime
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.inference.cuda_graph import half_precision

needs_no_gpu = pytest.mark.skipif(runtime._gpu_present(), reason="tests a machine with no GPU")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(Bundle.open().directory, tmp_path / "bundle")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_shipped_bundle_is_a_small_global_and_local_ensemble():
    bundle = Bundle.open()
    assert {member.name for member in bundle.manifest.members} >= {"global", "local"}
    assert sum(file.stat().st_size for file in bundle.directory.glob("*.*")) <= 50e6


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "gate.onnx").write_bytes(b"x"), "does not match its hash"),
        (lambda folder: (folder / "local.onnx").unlink(), "not a whole bundle"),
        (lambda folder: (folder / "manifest.json").write_text("[1"), "not a bundle manifest"),
        (lambda folder: edit_manifest(folder, lambda m: m.update(format_version=2, new=1)), "Upgrade pacsai"),
        (lambda folder: edit_manifest(folder, lambda m: m["gate"].update(file="../gate.onnx")), "gate.file"),
        (lambda folder: edit_manifest(folder, lambda m: m["thresholds"].pop("covid19")), "thresholds"),
        (
            lambda folder: edit_manifest(
                folder, lambda m: m["thresholds"]["pneumonia"].update(absent_below=1)
            ),
            "absent_below",
        ),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_cause(copy, damage, message):
    damage(copy)
    with pytest.raises(BundleError, match=message):
        Bundle.open(copy)


def test_a_wrong_known_answer_stops_the_bundle(copy):
    edit_manifest(copy, lambda manifest: manifest["members"][0]["known_answer"].update(stored=[30, 30, -30]))
    with pytest.raises(BundleError, match="wrong known answer"):
        Analyser(Bundle.open(copy), "cpu")


def test_other_thresholds_make_another_bundle(copy):
    edit_manifest(copy, lambda manifest: manifest["thresholds"]["pneumonia"].update(present_from=0.99))
    assert Bundle.open(copy).identity.digest != Bundle.open().identity.digest


@needs_no_gpu
@pytest.mark.parametrize("driver_found", [False, True])
def test_missing_cuda_is_an_error_only_when_demanded(monkeypatch, driver_found):
    monkeypatch.setattr(runtime, "_gpu_present", lambda: driver_found)
    assert runtime.choose_device("auto", Bundle.open()) == "cpu"
    with pytest.raises(DeviceError, match="CUDA was demanded"):
        runtime.choose_device("cuda", Bundle.open())


def test_the_graphs_for_cuda_hold_no_int8_arithmetic_batch_and_agree(monkeypatch, picture, plain):
    def on_the_cpu(bundle, network, device, threads):
        graph = half_precision(bundle.graph(network))
        assert not any("QuantizeLinear" in node.op_type for node in onnx.load_from_string(graph).graph.node)
        session = runtime.Session(graph, network.size)
        session.batch_limit = 64
        assert np.allclose(session.answer(), network.known_answer.derived, atol=0.05, rtol=0.05)
        return session

    monkeypatch.setattr(runtime, "load", on_the_cpu)
    first, mirrored, last = Analyser(Bundle.open(), "cpu").read_batch(
        [picture, picture[:, ::-1].copy(), picture]
    )
    assert first.findings == last.findings != mirrored.findings
    assert np.mean(first.lungs == plain.lungs) > 0.999
    for label in Label:
        assert first.findings[label].probability == pytest.approx(plain.findings[label].probability, abs=0.04)
