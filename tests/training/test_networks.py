import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from pacsai.inference.bundle import Bundle
from pacsai.inference.runtime import Session, load
from pacsai.training.networks.backbone import feature_backbone
from pacsai.training.networks.classifiers import _chain
from pacsai.training.networks.widenet import Capsules, WideNet, squash
from pacsai.training.quantise import quantise
from pacsai.training.recipe import BUILT_IN, load_recipe
from pacsai.training.restore import restore
from pacsai.training.tasks import TASKS

RECIPES = [(f"{path.parent.name}/{path.stem}", {}) for path in sorted(BUILT_IN.glob("*/*.toml"))]
RECIPES += [
    ("paper/local", {"backbone": name}) for name in ("resnet18", "inception_v4", "test_vit", "test_convnext")
]


@pytest.mark.parametrize(("name", "overrides"), RECIPES)
def test_every_recipe_gives_a_network_that_its_loss_can_train(data, name, overrides):
    recipe = load_recipe(name, {"pretrained": False, "size": 128} | overrides)
    task = TASKS[recipe.network](recipe, data)
    network, rng = type(task).network(recipe).train(), np.random.default_rng(0)
    batch = default_collate([task.sample(row, rng, training=True) for row in task.rows("train")[:3]])
    outputs = network(batch["input"])
    assert [len(outputs[served]) for served in network.served] == [3] * len(network.served)
    task.loss(outputs, batch).backward()
    gradients = [parameter.grad for parameter in network.parameters()]
    # A weight that no loss reaches would stop a run on several GPUs.
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
    assert gradients[0].any()


@pytest.mark.parametrize("name", ["gate", "localiser", "segmenter", "global", "local"])
def test_torch_agrees_with_the_shipped_onnx(data, name):
    bundle, recipe = Bundle.open(), load_recipe(f"default/{name}", {"pretrained": False})
    task = TASKS[name](recipe, data)
    network, examples = type(task).network(recipe), task.examples(6)
    restore(network, bundle, torch.from_numpy(np.stack(examples)))
    file = next(file for file in bundle.manifest.networks if file.file == f"{name}.onnx")
    first = network.served[0]
    served = np.stack([outputs[first] for outputs in load(bundle, file, "cpu")(examples)])
    with torch.no_grad():
        eager = network(torch.from_numpy(np.stack(examples)))[first].numpy()
    np.testing.assert_allclose(served, eager, atol=0.01, rtol=0.02)


def test_a_transformer_is_exported_without_rounding_its_activations():
    torch.manual_seed(0)
    recipe = load_recipe("paper/local", {"backbone": "test_vit", "pretrained": False, "size": 64})
    network, pictures = TASKS["local"].network(recipe).eval(), torch.randn(3, 1, 64, 64)
    graph = quantise(network, 64, list(pictures.numpy()))
    assert b"QuantizeLinear" not in graph
    served = [outputs["logits"] for outputs in Session(graph, 64)(list(pictures.numpy()))]
    np.testing.assert_allclose(served, network(pictures)["logits"].detach(), atol=0.01)


@pytest.mark.parametrize(("outlier", "in_int8"), [(1, True), (1000, False)])
def test_a_backbone_runs_in_int8_only_if_its_answers_survive(outlier, in_int8):
    torch.manual_seed(0)
    recipe = load_recipe("paper/global", {"size": 16, "backbone": "test_resnet", "pretrained": False})
    network = TASKS["global"].network(recipe).eval()
    first, second = torch.nn.Conv2d(1, 8, 3), torch.nn.Conv2d(8, network.activation.in_channels, 3)
    with torch.no_grad():
        # The same function, but one channel now takes up the whole range of int8.
        first.weight[0] *= outlier
        first.bias[0] *= outlier
        second.weight[:, 0] /= outlier
    network.backbone = torch.nn.Sequential(first, torch.nn.ReLU(), second).eval()
    network.backbone.register_forward_hook(lambda _, __, maps: [maps])
    pictures = torch.randn(16, 1, 16, 16) + torch.randn(16, 1, 1, 1)
    graph = quantise(network, 16, list(pictures.numpy()))
    assert (b"QuantizeLinear" in graph) is in_int8
    served = [outputs["logits"] for outputs in Session(graph, 16)(list(pictures.numpy()))]
    np.testing.assert_allclose(served, network(pictures)["logits"].detach(), atol=0.01)


def test_an_antialiased_backbone_moves_less_under_a_shift_of_one_pixel():
    def moved(antialiased):
        torch.manual_seed(0)
        recipe = load_recipe("default/global", {"pretrained": False, "antialiased": antialiased})
        backbone, picture = feature_backbone(recipe, [4]).eval(), torch.randn(1, 1, 96, 96)
        still, shifted = (backbone(p)[0] for p in (picture, picture.roll(1, -1)))
        return (still - shifted).norm() / still.norm()

    assert moved(True) < moved(False) / 2


def test_widenet_has_the_papers_parameters():
    assert sum(weight.numel() for weight in WideNet(load_recipe("paper/widenet")).parameters()) == 438_272


def test_routing_equals_the_textbook_form():
    torch.manual_seed(0)
    layer, inputs = Capsules(10, 6, 4, 5), torch.randn(2, 10, 6)
    predictions, agreement = torch.einsum("bid,jde->bjie", inputs, layer.weight), torch.zeros(2, 4, 10)
    for _ in range(3):
        sums = (agreement.softmax(1)[..., None] * predictions).sum(2)
        squared = sums.square().sum(-1, keepdim=True)
        outputs = squared / (1 + squared) * sums / squared.sqrt()
        agreement = agreement + (predictions * outputs[:, :, None]).sum(-1)
    torch.testing.assert_close(layer(inputs)[0], outputs, atol=1e-3, rtol=0)
    assert not squash(torch.zeros(3)).any()


def test_factorised_covid_is_pneumonia_times_covid_given_pneumonia():
    logits = torch.tensor([[2.0, -1.0], [-40.0, 40.0], [0.0, 0.0]])
    pneumonia, given = logits.sigmoid().T
    torch.testing.assert_close(
        _chain(logits).sigmoid(), torch.stack([pneumonia, pneumonia * given, 1 - pneumonia], 1)
    )
