"""What the training loop needs to know about one kind of network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from torch import Tensor

from pacsai.errors import PacsaiError
from pacsai.inference.preprocess import NetworkInput
from pacsai.training.data import Data
from pacsai.training.networks.backbone import Network, Tensors
from pacsai.training.recipe import Recipe
from pacsai.training.tables import Row

#: Arrays by name. The network is fed the one called "input".
Sample = dict[str, Any]


@dataclass
class Task(ABC):
    recipe: Recipe
    data: Data
    network: ClassVar[type[Network]]

    @abstractmethod
    def rows(self, split: str) -> list[Row]: ...

    @abstractmethod
    def sample(self, row: Row, rng: Generator, training: bool) -> Sample: ...

    @abstractmethod
    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor: ...

    @abstractmethod
    def metrics(self, outputs: Tensors, batch: Tensors) -> dict[str, float]:
        """Over a whole split at once: its served outputs, and its samples without their inputs."""

    def weights(self, rows: list[Row]) -> list[float] | None:
        """How often each row is drawn. None shuffles them evenly."""
        return None

    def examples(self, count: int) -> list[NetworkInput]:
        """Inputs as varied as training's, from which to measure the range of activations."""
        rows, rng = self.rows("train"), np.random.default_rng(0)
        if not rows:
            raise PacsaiError(f"{self.data.location} has no train rows for a {self.recipe.network} network.")
        return [
            self.sample(rows[index], rng, training=True)["input"]
            for index in rng.permutation(len(rows))[:count]
        ]
