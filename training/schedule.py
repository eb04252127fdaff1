"""How fast a run learns, and when it stops."""

import math

from pacsai.training.recipe import Recipe
from pacsai.training.runs import Epoch

PLATEAU_EPOCHS = 3


def learning_rate(recipe: Recipe, history: list[Epoch], into_epoch: float) -> float:
    """A function of the history alone, so there is no scheduler state to save."""
    done = (len(history) + into_epoch) / recipe.epochs
    factor = 1.0
    if recipe.schedule == "cosine":
        factor = min(done / 0.04, (1 + math.cos(math.pi * done)) / 2)
    elif recipe.schedule == "step":
        factor = 1.0 if done < 0.5 else 0.1
    elif recipe.schedule == "plateau":
        stalls = [_stalled_for(history[: end + 1]) for end in range(len(history))]
        factor = 0.1 ** sum(stall > 0 and stall % PLATEAU_EPOCHS == 0 for stall in stalls)
    return recipe.learning_rate * factor


def finished(recipe: Recipe, history: list[Epoch]) -> bool:
    return (
        len(history) >= recipe.epochs
        or 0 < recipe.patience <= _stalled_for(history)
        or minutes_left(recipe, history) <= 0
    )


def minutes_left(recipe: Recipe, history: list[Epoch]) -> float:
    return (recipe.minutes or math.inf) - sum(epoch["minutes"] for epoch in history)


def _stalled_for(history: list[Epoch]) -> int:
    losses = [epoch["validation loss"] for epoch in history]
    return len(losses) - 1 - losses.index(min(losses)) if losses else 0
