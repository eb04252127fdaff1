import pytest
import torch

from pacsai.errors import PacsaiError
from pacsai.training.distil import Teacher
from pacsai.training.recipe import load_recipe
from pacsai.training.runs import Run
from pacsai.training.train import train

TINY = {
    "backbone": "test_resnet",
    "pretrained": False,
    "size": 64,
    "epochs": 1,
    "epoch_size": 16,
    "batch_size": 8,
    "precision": "fp32",
}


@pytest.fixture(scope="module")
def teacher(data, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("teacher"))
    train(load_recipe("teacher/local", TINY | {"backbone": "test_vit", "magnified": 80}), data, run)
    return run


def test_a_student_comes_to_answer_as_its_teacher_whatever_the_labels(data, teacher, tmp_path):
    weights = torch.load(teacher.checkpoints()[0])
    # It calls everything COVID-19 and opaque, which is wrong for most of this site.
    for layer in ("activation", "opacity.head.3"):
        weights[f"{layer}.bias"] += 4
    stubborn = Run(tmp_path / "teacher")
    stubborn.begin(teacher.recipe)
    stubborn.record({"network": weights, "history": teacher.history})
    recipe, run = (
        load_recipe("student/global", TINY | {"epoch_size": 320, "learning_rate": 0.01}),
        Run(tmp_path),
    )
    train(recipe, data, run, taught_by=stubborn)
    outputs = run.network().train()(torch.randn(4, 1, 64, 64))
    assert outputs["logits"][:, :2].sigmoid().mean() > 0.85
    assert outputs["opacity"].sigmoid().mean() > 0.85


def test_a_teachers_own_answers_cost_nothing(teacher):
    tutor = Teacher.of(load_recipe("student/local", TINY), teacher, torch.device("cpu"))
    lesson = tutor.lesson({"input": torch.randn(4, 1, 64, 64), "lungs": torch.ones(4, 28, 28)})
    assert tutor.loss(lesson, lesson) == 0
    assert tutor.loss(lesson | {"opacity": lesson["opacity"] + 1}, lesson) > 0


@pytest.mark.parametrize(
    ("name", "overrides", "taught", "message"),
    [
        ("student/global", {}, False, "needs --teacher"),
        ("default/global", {}, True, "no other recipe takes it"),
        ("student/global", {"without": ["a"]}, True, "another without"),
        ("student/global", {"size": 96}, True, "another size"),
        ("paper/widenet", {"student": True}, True, "global or a local"),
    ],
)
def test_an_unfit_teacher_is_refused(data, teacher, tmp_path, name, overrides, taught, message):
    with pytest.raises(PacsaiError, match=message):
        train(load_recipe(name, TINY | overrides), data, Run(tmp_path), taught_by=teacher if taught else None)
