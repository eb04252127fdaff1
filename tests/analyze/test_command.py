import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydicom import uid

from tests.images import SHARED_DICOM, chest, dose_report, encode, needs_shared_data, save, validation_errors

PACSAI = Path(sys.executable).with_name("pacsai")
#: Loaded by every Python process that has it on its path. No real file is known to do this to our decoders.
BROKEN_DECODERS = """
import os, threading, imagecodecs
imagecodecs.jpegls_decode = lambda *_, **__: os.abort()
imagecodecs.dicomrle_decode = lambda *_, **__: threading.Event().wait()
"""


def run(*arguments, **variables):
    command = [PACSAI, "analyze", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=600)


def records_of(finished):
    assert "Traceback" not in finished.stderr
    return {Path(each["input"]).name: each for each in map(json.loads, finished.stdout.splitlines())}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for patient in ("one", "two"):
        (folder / patient).mkdir()
        save(chest(PatientID=patient), folder / patient / "IM0001")
    save(chest(PatientAge="004Y"), folder / "child.dcm")
    save(dose_report(), folder / "dose.dcm")
    (folder / "cut.dcm").write_bytes(encode(chest())[:100_000])
    (folder / "[red]notes\x1b.txt").write_text("not an image")
    (folder / ".DS_Store").write_text("hidden")
    return folder


def test_json_and_results(folder, tmp_path):
    finished = run(folder, tmp_path / "missing.dcm", "--json", "--out", tmp_path / "out")
    lines = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [
        (Path(each["input"]).name, each["status"], each["code"], len(each["outputs"])) for each in lines
    ] == [
        ("[red]notes\x1b.txt", "failed", "not_dicom", 0),
        ("child.dcm", "not_analyzed", "too_young", 2),
        ("cut.dcm", "failed", "truncated", 2),
        ("dose.dcm", "not_analyzed", "not_a_radiograph", 0),
        ("IM0001", "analyzed", None, 4),
        ("IM0001", "analyzed", None, 4),
        ("missing.dcm", "failed", "cannot_open", 0),
    ]
    assert finished.returncode == 1
    for line in lines:
        assert bool(line["findings"]) == (line["reason"] is None) == (line["status"] == "analyzed")
    assert list(lines[4]["findings"]) == ["pneumonia", "covid19", "control"]
    for finding in lines[4]["findings"].values():
        assert 0 <= finding["probability"] <= 1 and 0 < finding["threshold"] < 1
        assert finding["call"] in ("present", "absent", "undetermined")
    outputs = [Path(path) for line in lines for path in line["outputs"]]
    assert sorted(outputs) == sorted((tmp_path / "out").glob("*/*"))
    assert [validation_errors(path) for path in outputs] == [[]] * 12


def test_table_and_no_files_without_out(folder):
    before = sorted(folder.rglob("*"))
    finished = run(folder, "--device", "cpu", COLUMNS="300")
    assert "on cpu" in finished.stderr and "2 analysed, 2 not analysed, 2 failed" in finished.stderr
    for expected in ("[red]notes?.txt", "Not analysed. The patient is under", "other findings not assessed"):
        assert expected in finished.stdout
    assert sorted(folder.rglob("*")) == before


def test_a_second_run_replaces_its_own_results_and_does_not_read_them(tmp_path):
    save(chest(), tmp_path / "a.dcm")
    assert run(tmp_path, "--out", tmp_path / "out", "--kind", "lungs", "--kind", "gsps").returncode == 0
    assert {path.name for path in tmp_path.glob("out/*/*")} == {"lungs.dcm", "presentation.dcm"}
    again = run(tmp_path, "--out", tmp_path / "out", "--json", PACSAI_RULES__MINIMUM_AGE="99")
    assert list(records_of(again)) == ["a.dcm"] and again.returncode == 0
    assert {path.name for path in tmp_path.glob("out/*/*")} == {"report.dcm", "notice.dcm"}


@pytest.mark.parametrize(
    ("syntax", "code", "seconds"),
    [(uid.JPEGLSLossless, "crashed", "600"), (uid.RLELossless, "timed_out", "4")],
)
def test_a_decoder_fault_costs_one_file(syntax, code, seconds, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_DECODERS)
    files = save(chest(syntax=syntax), tmp_path / "bad.dcm"), save(chest(), tmp_path / "good.dcm")
    found = records_of(
        run(*files, "--json", PYTHONPATH=str(tmp_path), PACSAI_WORKER__TIMEOUT_SECONDS=seconds)
    )
    assert (found["bad.dcm"]["status"], found["bad.dcm"]["code"]) == ("failed", code)
    assert found["good.dcm"]["status"] == "analyzed"


def test_a_large_folder_comes_back_in_order(tmp_path):
    source = save(dose_report(), tmp_path / "000")
    for number in range(1, 100):
        shutil.copy(source, tmp_path / f"{number:03}")
    assert list(records_of(run(tmp_path, "--json"))) == [f"{number:03}" for number in range(100)]


def test_mistakes_get_a_sentence(tmp_path):
    empty = run(tmp_path)
    file = save(chest(), tmp_path / "a.dcm")
    for finished, words in (
        (empty, "no files"),
        (run(file, "--bundle", tmp_path), "bundle"),
        (run(file, "--out", file), "cannot make the folder"),
    ):
        assert finished.returncode == 1 and finished.stderr.startswith("Error: ") and words in finished.stderr


@needs_shared_data
def test_vendor_files():
    found = records_of(run(SHARED_DICOM, "--json"))
    analysed = {name for name, record in found.items() if record["status"] == "analyzed"}
    if (inverted := "chest-nih-falsely-monochrome1.dcm") in analysed:
        assert found[inverted]["corrections"] == ["grey-inverted"]
    chests = {name for name in found if name.startswith("chest-")} - {inverted, "chest-nih-tagged-ct.dcm"}
    assert analysed - {inverted} == chests and len(chests) == 6
    assert all(
        found[name]["status"] == "not_analyzed" and found[name]["reason"] for name in found.keys() - analysed
    )
