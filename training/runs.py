"""A run's folder: its recipe, its history, the state to resume from and its best weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pacsai.errors import PacsaiError
from pacsai.training.networks.backbone import Network
from pacsai.training.recipe import Recipe
from pacsai.training.tasks import TASKS

Epoch = dict[str, float]


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def recipe(self) -> Recipe:
        path = self.folder / "recipe.json"
        if not path.is_file():
            raise PacsaiError(f"{self.folder} is not a training run: it has no recipe.json.")
        return Recipe.model_validate_json(path.read_bytes())

    @property
    def history(self) -> list[Epoch]:
        path = self.folder / "history.json"
        return json.loads(path.read_bytes()) if path.is_file() else []

    def begin(self, recipe: Recipe) -> dict[str, Any] | None:
        """Returns the state to resume from, if there is one."""
        last = self.folder / "last.pt"
        earlier = self.recipe.model_copy(update={"minutes": recipe.minutes}) if last.is_file() else recipe
        if changed := [name for name, value in recipe if getattr(earlier, name) != value]:
            raise PacsaiError(
                f"{self.folder} holds a run with another {', '.join(changed)}. Choose a new folder."
            )
        # Of several processes the main one comes first, and the others then find nothing to write.
        path, text = self.folder / "recipe.json", recipe.model_dump_json(indent=1)
        if not path.is_file() or path.read_text() != text:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._write(text, path.name)
        return torch.load(last, map_location="cpu") if last.is_file() else None

    def record(self, state: dict[str, Any]) -> None:
        """Ends an epoch. Ordered so that a kill at any point leaves a run that resumes."""
        history = state["history"]
        self._save(state["network"], self._weights(history[-1]))
        self._save(state, self.folder / "last.pt")
        self._write(json.dumps(history, indent=1), "history.json")
        for path in set(self.folder.glob("epoch-*.pt")) - set(self.checkpoints()):
            path.unlink()

    def checkpoints(self) -> list[Path]:
        """The kept weights, lowest validation loss first."""
        ranked = sorted(self.history, key=lambda epoch: epoch["validation loss"])
        return [self._weights(epoch) for epoch in ranked[: self.recipe.keep_best] or self.history[-1:]]

    def network(self, rank: int = 0) -> Network:
        checkpoints = self.checkpoints()
        if rank >= len(checkpoints):
            raise PacsaiError(f"{self.folder} has {len(checkpoints)} checkpoints. Train it first.")
        recipe = self.recipe.model_copy(update={"pretrained": False})
        network = TASKS[recipe.network].network(recipe)
        network.load_state_dict(torch.load(checkpoints[rank], map_location="cpu"))
        return network.eval()

    def _weights(self, epoch: Epoch) -> Path:
        return self.folder / f"epoch-{epoch['epoch']:03.0f}.pt"

    def _write(self, text: str, name: str) -> None:
        draft = (self.folder / name).with_suffix(".draft")
        draft.write_text(text)
        draft.replace(self.folder / name)

    def _save(self, content: object, path: Path) -> None:
        draft = path.with_suffix(".draft")
        torch.save(content, draft)
        draft.replace(path)
