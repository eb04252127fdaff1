import pytest
import torch

from pacsai.errors import PacsaiError
from pacsai.training.recipe import load_recipe
from pacsai.training.runs import Run
from pacsai.training.schedule import finished, learning_rate
from pacsai.training.tasks import TASKS
from pacsai.training.train import _draw, _gap_within_pairs, train

TINY = {
    "backbone": "test_resnet",
    "pretrained": False,
    "size": 64,
    "epochs": 3,
    "batch_size": 8,
    "keep_best": 2,
}


def history(*losses):
    return [{"validation loss": loss, "minutes": 1} for loss in losses]


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    recipe, unbroken, killed = (
        load_recipe("paper/global", TINY | {"grafted": 0.7}),
        Run(tmp_path / "a"),
        Run(tmp_path / "b"),
    )
    train(recipe, data, unbroken)
    record = Run.record

    def die_in_the_second_epoch(run, state):
        if len(state["history"]) == 2:
            raise KeyboardInterrupt
        record(run, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "record", die_in_the_second_epoch)
        train(recipe, data, killed)
    assert len(killed.history) == 1
    train(recipe, data, killed)
    torch.testing.assert_close(killed.network().state_dict(), unbroken.network().state_dict())
    assert len(killed.history) == 3
    assert sorted(killed.folder.glob("epoch-*")) == sorted(killed.checkpoints())
    assert len(killed.checkpoints()) == 2
    with pytest.raises(PacsaiError, match="another seed"):
        train(recipe.model_copy(update={"seed": 9}), data, killed)


def test_loading_in_other_processes_gives_the_same_weights(data, tmp_path):
    recipe = load_recipe("paper/global", TINY | {"epochs": 1})
    alone, helped = Run(tmp_path / "a"), Run(tmp_path / "b")
    train(recipe, data, alone)
    train(recipe, data, helped, workers=2)
    torch.testing.assert_close(helped.network().state_dict(), alone.network().state_dict())


def test_a_time_budget_cuts_the_epoch_short_and_a_larger_one_goes_on(data, tmp_path):
    run, settings = Run(tmp_path), TINY | {"epochs": 2, "epoch_size": 32}
    train(load_recipe("paper/global", settings | {"minutes": 1e-9}), data, run)
    assert [epoch["steps"] for epoch in run.history] == [1]
    train(load_recipe("paper/global", settings | {"minutes": 60}), data, run)
    assert [epoch["steps"] for epoch in run.history] == [1, 4]
    assert run.recipe.minutes == 60


@pytest.mark.parametrize(("keep_best", "kept"), [(0, [3]), (1, [2]), (2, [2, 1])])
def test_a_run_keeps_its_best_epochs_or_its_last(tmp_path, keep_best, kept):
    run, epochs = Run(tmp_path), []
    run.begin(load_recipe("paper/global", {"keep_best": keep_best}))
    for number, loss in enumerate([2, 1, 3], 1):
        epochs.append({"epoch": number, "validation loss": loss})
        run.record({"network": number, "history": epochs})
    assert [torch.load(path) for path in run.checkpoints()] == kept
    assert len(list(tmp_path.glob("epoch-*"))) == len(kept)


def test_the_backbone_learns_at_its_own_rate(data, tmp_path):
    recipe, run = load_recipe("paper/global", TINY | {"epochs": 1, "backbone_rate": 1e-4}), Run(tmp_path)
    train(recipe, data, run)
    torch.manual_seed(recipe.seed)
    before = dict(TASKS["global"].network(recipe).named_parameters())
    moved = {name: (weight - before[name]).abs().max() for name, weight in run.network().named_parameters()}
    assert 0 < moved["backbone.conv1.0.weight"] < moved["activation.weight"] / 1000


def test_the_papers_schedule_slows_after_three_bad_epochs_and_stops_after_five():
    recipe = load_recipe("paper/global")
    assert learning_rate(recipe, history(2, 1, 3, 3), 0.5) == 1e-3
    assert learning_rate(recipe, history(2, 1, 3, 3, 3), 0.5) == pytest.approx(1e-4)
    assert learning_rate(recipe, history(2, 1, 3, 3, 3, 0.5), 0.5) == pytest.approx(1e-4)
    assert not finished(recipe, history(2, 1, 3, 3, 3, 3))
    assert finished(recipe, history(2, 1, 3, 3, 3, 3, 3))
    assert finished(recipe.model_copy(update={"minutes": 2}), history(2, 1))


def test_consistency_compares_each_picture_with_its_own_second_drawing(data):
    task = TASKS["global"](load_recipe("default/global", {"epoch_size": 40}), data)
    drawn = _draw(task, task.rows("train"), epoch=1)
    assert len(drawn) == 40
    assert drawn[::2] == drawn[1::2]
    assert _gap_within_pairs(torch.tensor([[5.0], [5.0], [0.0], [2.5]])) == 1


def test_balancing_draws_each_class_equally_and_a_left_out_source_is_gone(data):
    task = TASKS["global"](load_recipe("paper/global", {"without": ["A"]}), data)
    rows = task.rows("train")[:-2]
    assert {row.source for row in rows} == {"b"}
    assert sum(
        weight for row, weight in zip(rows, task.weights(rows), strict=True) if row.covid19
    ) == pytest.approx(1 / 3)
    with pytest.raises(PacsaiError, match="no source 'c'"):
        TASKS["global"](load_recipe("paper/global", {"without": ["c"]}), data).rows("train")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("nothing", {}, "default/global"),
        ("paper/global", {"epoch": 3}, "epoch: Extra"),
        ("paper/global", {"size": 0}, "size"),
        ("default/global", {"batch_size": 7}, "even batch_size"),
        ("paper/widenet", {"grafted": 0.5}, "needs a global or local"),
    ],
)
def test_a_bad_recipe_names_its_fault(name, overrides, message):
    with pytest.raises(PacsaiError, match=message):
        load_recipe(name, overrides)
