"""The one training loop. Under `accelerate launch` it spreads over several GPUs."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from pacsai.errors import PacsaiError
from pacsai.training.data import Data
from pacsai.training.graft import graft
from pacsai.training.networks.backbone import Tensors
from pacsai.training.recipe import Recipe
from pacsai.training.restore import restore
from pacsai.training.runs import Epoch, Run
from pacsai.training.schedule import finished, learning_rate, minutes_left
from pacsai.training.tables import Row
from pacsai.training.tasks import TASKS
from pacsai.training.tasks.base import Sample, Task


@dataclass
class Samples(Dataset[Sample]):
    """Seeded by epoch and position, so a resumed run sees what an unbroken one would have."""

    task: Task
    rows: list[Row]
    #: None for validation, which is the same every time.
    epoch: int | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self.task.recipe.seed, self.epoch or 0, index])
        return self.task.sample(self.rows[index], rng, training=self.epoch is not None)


def train(recipe: Recipe, data: Data, run: Run, fine_tune: bool = False, workers: int = 0) -> None:
    """Trains, or resumes after the last whole epoch. Fine-tuning starts from the weights in `data`'s bundle."""
    accelerator = Accelerator()
    task = TASKS[recipe.network](recipe, data)
    training_rows, validation_rows = task.rows("train"), task.rows("validation")
    if not training_rows or not validation_rows:
        raise PacsaiError(
            f"{data.location} needs both train and validation rows for a {recipe.network} network."
        )
    with accelerator.main_process_first():
        state = run.begin(recipe)
    torch.manual_seed(recipe.seed)
    bare = type(task).network(
        recipe.model_copy(update={"pretrained": False}) if state or fine_tune else recipe
    )
    if fine_tune and not state:
        restore(bare, data.bundle, torch.from_numpy(np.stack(task.examples(recipe.batch_size))))
    frozen = _freeze(bare, recipe)
    bare.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser: Optimizer = torch.optim.AdamW(
        _by_rate(bare, recipe), weight_decay=recipe.weight_decay, fused=True
    )
    history: list[Epoch] = []
    if state:
        bare.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        history = state["history"]
    network, optimiser = accelerator.prepare(bare, optimiser)

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, transient=True, disable=not accelerator.is_main_process) as progress:
        while not finished(recipe, history):
            epoch, started = len(history) + 1, time.monotonic()
            deadline = started + 60 * minutes_left(recipe, history)
            torch.manual_seed(recipe.seed * 10_000 + epoch)
            samples = Samples(task, _draw(task, training_rows, epoch), epoch)
            # Batch normalisation cannot learn from a last batch of one.
            drop_last = len(samples) > recipe.batch_size
            loader = accelerator.prepare(_loader(samples, workers, drop_last))
            network.train()
            for module in frozen:
                module.eval()
            bar, losses = progress.add_task(f"Epoch {epoch} of {recipe.epochs}", total=len(loader)), []
            for step, batch in enumerate(loader):
                rate = learning_rate(recipe, history, (step + 0.5) / len(loader))
                for group in optimiser.param_groups:
                    group["lr"] = rate * group.get("share", 1)
                loss = _loss(network, batch, task)
                optimiser.zero_grad()
                accelerator.backward(loss)
                optimiser.step()
                losses.append(loss.detach())
                progress.advance(bar)
                if recipe.minutes and _any_process(accelerator, time.monotonic() > deadline):
                    break
            progress.remove_task(bar)
            accelerator.free_memory()
            validation = _loader(Samples(task, validation_rows), workers)
            scores = _validate(task, bare, validation, accelerator.device)
            scores["minutes"] = (time.monotonic() - started) / 60
            # Averaged, so that every process comes to the same decision about stopping.
            agreed: Any = accelerator.reduce(
                torch.tensor(list(scores.values()), device=accelerator.device), "mean"
            )
            history.append(
                {"epoch": epoch, "steps": len(losses), "training loss": torch.stack(losses).mean().item()}
                | dict(zip(scores, agreed.tolist(), strict=True))
            )
            if accelerator.is_main_process:
                run.record(
                    {"network": bare.state_dict(), "optimiser": optimiser.state_dict(), "history": history}
                )
                line = "  ".join(f"{name} {value:.4g}" for name, value in history[-1].items())
                progress.console.print(line, soft_wrap=True)


def _loader(samples: Samples, workers: int, drop_last: bool = False) -> DataLoader[Sample]:
    return DataLoader(
        samples,
        samples.task.recipe.batch_size,
        num_workers=workers,
        drop_last=drop_last,
        # Forked, because a task's ONNX sessions cannot be pickled, and each epoch would import PyTorch anew.
        multiprocessing_context="fork" if workers else None,
    )


def _any_process(accelerator: Accelerator, condition: bool) -> bool:
    """A process that left the loop alone would leave the others waiting for its gradients."""
    if condition:
        accelerator.set_trigger()
    return bool(accelerator.check_trigger())


def _draw(task: Task, rows: list[Row], epoch: int) -> list[Row]:
    rng = np.random.default_rng([task.recipe.seed, epoch])
    count = task.recipe.epoch_size or len(rows)
    if weights := task.weights(rows):
        chosen = rng.choice(len(rows), count, p=np.divide(weights, sum(weights)))
    else:
        chosen = np.resize(rng.permutation(len(rows)), count)
    if task.recipe.consistency:
        chosen = chosen[: count // 2].repeat(2)
    return [rows[index] for index in chosen]


def _loss(network: nn.Module, batch: Tensors, task: Task) -> Tensor:
    batch = graft(batch, task.recipe.grafted) if task.recipe.grafted else batch
    outputs = _forward(network, batch, task.recipe)
    loss = task.loss(outputs, batch)
    if task.recipe.consistency:
        loss = loss + task.recipe.consistency * _gap_within_pairs(outputs["logits"])
    return loss


def _gap_within_pairs(logits: Tensor) -> Tensor:
    pairs = logits.unflatten(0, (-1, 2))
    return F.smooth_l1_loss(pairs[:, 0], pairs[:, 1])


def _by_rate(network: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    """The parameters that learn, grouped by their share of the learning rate."""
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            share = recipe.backbone_rate if name.startswith("backbone.") else 1
            groups.setdefault(share, []).append(parameter)
    return [{"params": parameters, "share": share} for share, parameters in groups.items()]


def _freeze(network: nn.Module, recipe: Recipe) -> list[nn.Module]:
    prefixes = tuple(f"backbone.{prefix}" for prefix in recipe.frozen)
    frozen = [module for name, module in network.named_modules() if name.startswith(prefixes)]
    if recipe.frozen and not frozen:
        raise PacsaiError(
            f"No module of {recipe.backbone} has a name that starts with one of {recipe.frozen}."
        )
    return [module.requires_grad_(False) for module in frozen]


def _forward(network: nn.Module, batch: Tensors, recipe: Recipe) -> Tensors:
    pictures = batch["input"].to(memory_format=torch.channels_last)
    with torch.autocast(pictures.device.type, torch.bfloat16, enabled=recipe.precision == "bf16"):
        outputs = network(pictures)
    return {name: tensor.float() for name, tensor in outputs.items()}


@torch.no_grad()
def _validate(task: Task, network: Any, loader: Iterable[Tensors], device: torch.device) -> Epoch:
    network.eval()
    losses, sizes, served, targets = [], [], [], []
    for loaded in loader:
        batch = {name: tensor.to(device) for name, tensor in loaded.items()}
        outputs = _forward(network, batch, task.recipe)
        losses.append(task.loss(outputs, batch).item())
        sizes.append(len(loaded.pop("input")))
        served.append({name: outputs[name].cpu() for name in network.served})
        targets.append(loaded)
    return {"validation loss": float(np.average(losses, weights=sizes))} | task.metrics(
        _join(served), _join(targets)
    )


def _join(batches: list[Tensors]) -> Tensors:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
