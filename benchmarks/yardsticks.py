"""The yardsticks, and the paper-sized networks in our runtime. A network's speed needs no trained weights."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torchvision
import torchxrayvision
from torchxrayvision.baseline_models.chestx_det.ptsemseg.pspnet import pspnet

from pacsai.inference.runtime import Session
from pacsai.training.quantise import quantise
from pacsai.training.recipe import load_recipe
from pacsai.training.tasks import TASKS

#: Exporting the paper's networks takes minutes, so they are kept.
EXPORTED = Path(__file__).parents[1] / "build" / "paper-sized"


def median_seconds(*steps: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        for step in steps:
            step()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def eager(network: torch.nn.Module, channels: int, size: int) -> Callable[[], object]:
    picture = torch.rand(1, channels, size, size)
    return torch.inference_mode()(lambda: network.eval()(picture))


def reference() -> float:
    """R: one pass of the paper's networks in eager PyTorch."""
    localiser = torchvision.models.detection.retinanet_resnet50_fpn(
        weights_backbone=None, num_classes=2, min_size=512, max_size=512
    )
    return median_seconds(
        eager(localiser, 3, 512),
        eager(smp.FPN("resnext50_32x4d", encoder_weights=None), 3, 320),
        *(eager(torchvision.models.densenet161(num_classes=3), 3, 320) for _ in range(2)),
    )


def xrayvision() -> float:
    """torchxrayvision's classifier and lung segmenter, networks only."""
    return median_seconds(
        eager(torchxrayvision.models.DenseNet(), 1, 224), eager(pspnet(14), 3, 512), repeats=3
    )


def paper_sized() -> float:
    steps = []
    for name in ("localiser", "segmenter", "global", "local"):
        recipe, path = load_recipe(f"paper/{name}", {"pretrained": False}), EXPORTED / f"{name}.onnx"
        examples = list(
            np.random.default_rng(0).standard_normal((2, 1, recipe.size, recipe.size), np.float32)
        )
        if not path.exists():
            EXPORTED.mkdir(parents=True, exist_ok=True)
            # Forced into int8, since random weights cannot say whether trained ones would survive it.
            path.write_bytes(quantise(TASKS[name].network(recipe), recipe.size, examples, math.inf))
        steps.append(lambda session=Session(path.read_bytes(), recipe.size), one=examples[:1]: session(one))  # noqa: B008
    return median_seconds(*steps)
