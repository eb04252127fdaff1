"""A recipe says how one network is trained."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pacsai.errors import PacsaiError
from pacsai.inference.bundle import Framing, Normalisation, Probability

BUILT_IN = Path(__file__).with_name("recipes")

Augmentation = Literal["none", "paper", "strong"]


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    network: Literal["gate", "localiser", "segmenter", "global", "local", "widenet"]
    #: Any timm model name.
    backbone: str = ""
    pretrained: bool = True
    #: The side of the network's square input.
    size: PositiveInt
    #: Channels of the feature pyramid, or of each attention branch.
    channels: PositiveInt = 128
    #: Backbone modules, by the start of their names, that keep their pretrained weights.
    frozen: tuple[str, ...] = ()
    #: Blurs the backbone's maps before each stride, so that a shift of a pixel does not move its scores.
    antialiased: bool = False

    seed: int = 0
    epochs: PositiveInt = 40
    #: Pictures drawn for one epoch; the size of the training split when unset.
    epoch_size: PositiveInt | None = None
    #: Cuts the epoch short, validates and stops once this much time is spent. Raise it to go on with a run.
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    #: The share of the learning rate at which the backbone learns.
    backbone_rate: PositiveFloat = 1.0
    weight_decay: float = 0.0
    schedule: Literal["cosine", "plateau", "step", "constant"] = "cosine"
    #: Epochs without a better validation loss before stopping. 0 never stops early.
    patience: NonNegativeInt = 0
    #: Checkpoints kept, by validation loss. 0 keeps the last epoch instead.
    keep_best: NonNegativeInt = 1
    precision: Literal["fp32", "bf16"] = "fp32"
    augmentation: Augmentation = "strong"
    #: The share of pictures whose look the strong augmentation changes. The rest are only moved and blurred.
    restyled: Probability = 1.0
    #: Whether export tries to run the backbone in int8. Its weights are stored as int8 either way.
    int8_activations: bool = True
    #: Sources left out of every table.
    without: tuple[str, ...] = ()
    #: Keeps only rows that hold these values, where the table has the column.
    only: dict[str, str] = {}

    # The rest is for classifiers.
    normalisation: Normalisation = "lung"
    framing: Framing = "segmented"
    balance: Literal["none", "label", "source"] = "label"
    #: How far "source" balancing goes. At 1 the smallest groups are drawn so often that they are learnt by heart.
    source_balance: Probability = 0.25
    covid_weight: PositiveFloat = 1.0
    #: Models COVID-19 as pneumonia times COVID-19-given-pneumonia, and control as no pneumonia.
    factorised: bool = False
    #: Weight of the loss that learns an opacity map from infection masks. 0 leaves the map out.
    opacity_weight: float = 0.0
    #: Above 0, each picture is drawn twice, changed in two ways, and this weighs the gap between its logits.
    consistency: NonNegativeFloat = 0.0
    #: The share of pictures with an infection mask whose infection is exchanged with a control's lung.
    grafted: Probability = 0.0

    @model_validator(mode="after")
    def _options_fit_together(self) -> Self:
        if self.consistency and (self.batch_size % 2 or self.network not in ("global", "local")):
            raise ValueError("consistency needs a global or local network and an even batch_size")
        if self.grafted and self.network not in ("global", "local"):
            raise ValueError("grafted needs a global or local network")
        return self

    @property
    def uses_infection_masks(self) -> bool:
        return bool(self.opacity_weight or self.grafted)


def load_recipe(name: str, overrides: dict[str, Any] | None = None) -> Recipe:
    """`name` is a TOML file, or a built-in recipe such as `default/global`."""
    path = Path(name) if Path(name).is_file() else BUILT_IN / f"{name}.toml"
    if not path.is_file():
        names = sorted(p.relative_to(BUILT_IN).with_suffix("").as_posix() for p in BUILT_IN.rglob("*.toml"))
        raise PacsaiError(f"No recipe {name}. Give a TOML file or one of: {', '.join(names)}")
    try:
        return Recipe(**tomllib.loads(path.read_text("utf-8-sig")) | (overrides or {}))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PacsaiError(f"{path}: {error}") from None
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc'])) or 'recipe'}: {e['msg']}" for e in error.errors())
        raise PacsaiError(f"{path}: {faults}") from None
