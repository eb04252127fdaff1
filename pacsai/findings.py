"""What the networks say about one picture."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Label(StrEnum):
    PNEUMONIA = "pneumonia"
    COVID19 = "covid19"
    #: Neither of the others. Not "normal": it includes effusions, masses and pneumothorax.
    CONTROL = "control"


class Call(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNDETERMINED = "undetermined"


class Side(IntEnum):
    """The patient's side, and its value in `Reading.lungs`."""

    RIGHT = 1
    LEFT = 2


class Zone(StrEnum):
    """A third of one lung's height."""

    UPPER = "upper"
    MIDDLE = "middle"
    LOWER = "lower"


class Correction(StrEnum):
    """What was wrong with the picture and was put right before it was scored."""

    INVERTED = "grey-inverted"
    ROTATED = "rotated by a quarter turn"
    UPSIDE_DOWN = "upside down"
    MIRRORED = "mirrored"


@dataclass(frozen=True)
class Finding:
    """Present from `threshold` up, absent under `absent_below`, undetermined between.

    The call may be more cautious than the numbers where labels would contradict each other.
    All three numbers are None when the bundle does not assess the label; the call is then undetermined.
    """

    probability: float | None
    threshold: float | None
    absent_below: float | None
    call: Call

    @property
    def assessed(self) -> bool:
        return self.probability is not None


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    #: SHA-256 of the manifest, which holds every file's hash and the thresholds.
    digest: str


@dataclass(frozen=True)
class LungOpacity:
    """The opaque share of one lung's area, from 0 to 1."""

    whole: float
    zones: dict[Zone, float]


@dataclass(frozen=True, eq=False)
class Reading:
    """The arrays lie on the grid of the picture that was given, whatever was corrected for scoring."""

    findings: dict[Label, Finding]
    #: Each ensemble member's own probabilities, by member name.
    member_scores: dict[str, dict[Label, float]]
    #: 0 outside the lungs, otherwise a `Side`.
    lungs: NDArray[np.uint8]
    #: False when right and left cannot be told. The two values then only keep the lungs apart.
    sides_known: bool
    #: Evidence for pneumonia, 0 to 255, on one scale for all pictures. 0 outside the lungs.
    heatmap: NDArray[np.uint8]
    #: None when the bundle does not measure it, or pneumonia is called absent.
    opacity: dict[Side, LungOpacity] | None
    corrections: tuple[Correction, ...]
    #: Distance from the training data, in standard deviations of the validation images' distance.
    novelty: float
    model: ModelIdentity
