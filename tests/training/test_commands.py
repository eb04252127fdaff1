"""A site's whole journey: train, fine-tune, export, serve, evaluate, compare, explain."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from pacsai.cli import app
from pacsai.errors import PacsaiError
from pacsai.findings import Call, Label
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.inference.runtime import load
from pacsai.training.data import load_picture
from pacsai.training.runs import Run
from pacsai.training.tasks import TASKS
from tests.images import SAMPLES


def pacsai(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def tables(folder):
    return json.loads((folder / "report.json").read_text())["tables"]


@pytest.fixture(scope="module")
def work(site, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    brief = ("--data", site, "--set", "epochs=1", "--set", "batch_size=8")
    pacsai("train", "paper/widenet", *brief, "--set", "size=48", "--out", work / "widenet", "--repeats", 2)
    gentle = ("--set", "precision=fp32", "--set", "epoch_size=16", "--set", "learning_rate=1e-5")
    pacsai("train", "default/local", "--fine-tune", *brief, *gentle, "--workers", 1, "--out", work / "local")
    for name, runs in {"alone": ["widenet/1"], "mixed": ["local", "widenet/2"], "recalibrated": []}.items():
        pacsai("export", *(work / run for run in runs), "--data", site, "--out", work / name, "--name", name)
        extras = ["--run", work / "local", "--held-out", f"a={work / name}"] if name == "mixed" else []
        pacsai("evaluate", "--bundle", work / name, "--data", site, "--out", work / f"{name}-report", *extras)
    return work


def test_widenet_alone_leaves_pneumonia_not_assessed(work, site):
    reading = Analyser(Bundle.open(work / "alone"), "cpu").read(load_picture(site / "2.png"))
    assert reading.findings[Label.COVID19].assessed
    assert not reading.findings[Label.PNEUMONIA].assessed
    assert reading.findings[Label.CONTROL].call is not Call.PRESENT
    assert reading.heatmap.any() and reading.opacity is None


@pytest.mark.parametrize(("run", "member", "within"), [("local", 0, 0.35), ("widenet/2", 1, 0.02)])
def test_the_exported_graph_agrees_with_torch(work, data, run, member, within):
    run, bundle = Run(work / run), Bundle.open(work / "mixed")
    examples = TASKS[run.recipe.network](run.recipe, data).examples(6)
    served = [outputs["logits"] for outputs in load(bundle, bundle.manifest.members[member], "cpu")(examples)]
    with torch.no_grad():
        np.testing.assert_allclose(
            served, run.network()(torch.from_numpy(np.stack(examples)))["logits"], atol=within, rtol=0.02
        )
    assert b"site-packages" not in bundle.graph(bundle.manifest.members[member])


def test_the_papers_densenet161_trains_exports_and_serves(site, tmp_path):
    brief = [f"--set={setting}" for setting in ("pretrained=false", "size=64", "epochs=1", "batch_size=8")]
    pacsai("train", "paper/local", "--data", site, *brief, "--out", tmp_path / "run")
    pacsai("export", tmp_path / "run", "--data", site, "--out", tmp_path / "bundle")
    assert "densenet161" in Bundle.open(tmp_path / "bundle").manifest.members[0].architecture
    lines = pacsai("analyze", SAMPLES / "RG1_UNCR.dcm", "--json", "--bundle", tmp_path / "bundle")
    (result,) = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
    assert 0 < result["findings"]["pneumonia"]["probability"] < 1


def test_a_source_left_out_of_training_is_left_out_of_calibration(site, tmp_path):
    brief = [f"--set={setting}" for setting in ("size=32", "epochs=1", 'without=["A"]')]
    pacsai("train", "paper/widenet", "--data", site, *brief, "--out", tmp_path / "run")
    # Both sources together have 12 and 24, which would be enough.
    with pytest.raises(PacsaiError, match="There are 6 and 12"):
        pacsai("export", tmp_path / "run", "--data", site, "--out", tmp_path / "bundle")


def test_recalibrating_keeps_the_weights_and_changes_the_identity(work):
    shipped, recalibrated = Bundle.open(), Bundle.open(work / "recalibrated")
    assert recalibrated.manifest.networks == shipped.manifest.networks
    assert recalibrated.manifest.calibration != shipped.manifest.calibration


def test_swapped_labels_cannot_reverse_a_bundle(site, tmp_path, caplog):
    table = pd.read_csv(site / "findings.csv")
    swapped = table.assign(image=f"{site}/" + table.image, pneumonia=1 - table.pneumonia, covid19=0)
    swapped.to_csv(tmp_path / "site.csv", index=False)
    with pytest.raises(PacsaiError, match="neither finding"):
        pacsai("export", "--data", tmp_path / "site.csv", "--out", tmp_path / "mine")
    assert "would reverse the calls" in caplog.text
    assert not (tmp_path / "mine").exists()


def test_export_names_a_score_that_tells_nothing(site, tmp_path, caplog):
    table = pd.read_csv(site / "findings.csv")
    for name in table.image:
        shutil.copyfile(site / "2.png", tmp_path / name)
    table.to_csv(tmp_path / "site.csv", index=False)
    brief = [f"--set={setting}" for setting in ("size=32", "epochs=1")]
    pacsai("train", "paper/widenet", "--data", site, *brief, "--out", tmp_path / "run")
    pacsai("export", tmp_path / "run", "--data", tmp_path / "site.csv", "--out", tmp_path / "mine")
    assert "The covid19 score has a validation AUC of 0.50" in caplog.text


def test_a_site_with_no_covid_cases_recalibrates_pneumonia_alone(site, tmp_path):
    table = pd.read_csv(site / "findings.csv").assign(covid19=0)
    table.assign(image=f"{site}/" + table.image).to_csv(tmp_path / "site.csv", index=False)
    pacsai("export", "--data", tmp_path / "site.csv", "--out", tmp_path / "mine")
    shipped, mine = Bundle.open().manifest, Bundle.open(tmp_path / "mine").manifest
    assert mine.calibration[Label.PNEUMONIA] != shipped.calibration[Label.PNEUMONIA]
    assert mine.calibration[Label.COVID19] == shipped.calibration[Label.COVID19]
    assert mine.thresholds[Label.COVID19] == shipped.thresholds[Label.COVID19]
    assert mine.opaque_from == shipped.opaque_from


def test_the_report_breaks_figures_down_by_source(work):
    report = tables(work / "mixed-report")
    assert set(report["pneumonia"]) == {"all sources", "a", "b"}
    assert report["pneumonia"]["all sources"]["Positive / negative"] == "24 / 12"
    assert report["Masks"]["all: all sources"]["Lung dice"][0] > 0.9
    assert report["Gate"]["other pictures: all sources"]["Refused"][0] == 1
    assert report["Unseen sources"]["a"]["Images"] == 48
    assert (work / "mixed-report" / "report.html").read_text().count("<img") == 4


def test_the_audit_finds_no_shortcut_in_a_shape_that_is_always_alike(site, tmp_path):
    pacsai("evaluate", "--data", site, "--out", tmp_path, "--audit")
    report = tables(tmp_path)
    assert report["Shortcuts"]["the mask's shape alone"]["covid19 AUC"][0] == 0.5
    assert report["Stability"]["grey-inverted"]["Mean shift"] < 0.01


def test_compare_ranks_three_bundles(work):
    pacsai("compare", *work.glob("*-report"), "--out", work / "comparison")
    report = tables(work / "comparison")
    assert sum(row["Mean rank"] for row in report["Friedman and Nemenyi"].values()) == pytest.approx(6)
    assert len(report["Wilcoxon"]) == 3
    with pytest.raises(PacsaiError, match="at least two"):
        pacsai("compare", work / "alone-report", "--out", work / "comparison")


def test_occlusion_of_a_masked_crop_rests_on_the_lungs(site, tmp_path):
    pacsai("explain", site / "2.png", site / "leg.png", "--out", tmp_path, "--window", 20, "--stride", 20)
    (chest,), (leg,) = (table.values() for table in tables(tmp_path).values())
    assert 0 < chest["Attribution outside the lungs"] < 0.3
    assert "frontal chest" in leg["Not analysed"]
