"""A model bundle: ONNX files, and a manifest that says how to feed them and how to read them."""

import hashlib
import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pacsai.errors import BundleError
from pacsai.findings import Label, ModelIdentity

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Normalisation = Literal["lung", "equalised"]
#: How much of the picture a classifier sees. The product uses "segmented"; the rest are for studies.
Framing = Literal["segmented", "localised", "raw", "outside", "shape"]
Probability = Annotated[float, Field(ge=0, le=1)]
#: Names go into DICOM short strings and file names.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,47}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class KnownAnswer(Part):
    """Samples of a network's first output for the test pattern."""

    stored: list[float]
    #: From the floating-point graph that is derived for CUDA.
    derived: list[float]


class NetworkFile(Part):
    file: Name
    sha256: str
    architecture: str
    #: The input is float32, `(batch, 1, size, size)`, grey with bone white.
    size: Annotated[int, Field(gt=0, le=2048)]
    known_answer: KnownAnswer


class Member(NetworkFile):
    """One classifier of the ensemble."""

    name: Name
    #: The columns of its `logits` output.
    labels: list[Label]
    normalisation: Normalisation
    framing: Framing = "segmented"


class InputContract(Part):
    """What this format version prepares. Stated so that a bundle can be used without reading the code."""

    working_side: Literal[512] = 512
    crop_side: Literal[320] = 320


class GateLimits(Part):
    #: A picture is taken for a frontal chest, whole or not, from this probability up.
    chest_from: Probability = 0.5
    cut_off_from: Probability = 0.8


class Calibration(Part):
    """Maps the members' mean logit to the logit of a probability."""

    slope: float = 1.0
    intercept: float = 0.0


class Thresholds(Part):
    present_from: Probability
    absent_below: Probability
    #: The papers' operating point. Reported, never used for calls.
    g_mean: Probability

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.absent_below > self.present_from:
            raise ValueError("absent_below is above present_from")
        return self


class Appearance(Part):
    """The spread of the training pictures' appearance, against which novelty is measured."""

    mean: list[float]
    precision: list[list[float]]
    log_distance_mean: float
    log_distance_deviation: float


class Manifest(Part):
    format_version: int = FORMAT_VERSION
    name: Name
    version: Name
    input: InputContract = InputContract()
    gate: NetworkFile
    localiser: NetworkFile
    segmenter: NetworkFile
    members: list[Member]
    gate_limits: GateLimits = GateLimits()
    calibration: dict[Label, Calibration] = {}
    #: Holds only the labels that the bundle assesses.
    thresholds: dict[Label, Thresholds] = {}
    #: Lung counts as opaque from this value of the opacity map up. None: opacity is not reported.
    opaque_from: Probability | None = None
    appearance: Appearance | None = None

    @model_validator(mode="after")
    def _every_score_has_thresholds(self) -> Self:
        scored = {*self.calibration, *([Label.CONTROL] if Label.PNEUMONIA in self.calibration else [])}
        if scored != set(self.thresholds):
            raise ValueError(f"thresholds are needed for exactly: {', '.join(sorted(scored))}")
        return self

    @property
    def networks(self) -> list[NetworkFile]:
        return [self.gate, self.localiser, self.segmenter, *self.members]


@dataclass(frozen=True)
class Bundle:
    directory: Path
    manifest: Manifest
    identity: ModelIdentity

    @classmethod
    def open(cls, directory: Path | None = None) -> Self:
        """Opens the bundle that ships with pacsai unless given another."""
        directory = directory or Path(str(resources.files("pacsai.models")))
        try:
            text = (directory / MANIFEST).read_bytes()
            manifest = _parse(text, directory)
            identity = ModelIdentity(manifest.name, manifest.version, hashlib.sha256(text).hexdigest())
            bundle = cls(directory, manifest, identity)
            for network in manifest.networks:
                bundle.graph(network)
        except OSError as error:
            raise BundleError(
                f"{directory} is not a whole bundle: {error.strerror}: {error.filename}"
            ) from None
        return bundle

    def graph(self, network: NetworkFile) -> bytes:
        content = (self.directory / network.file).read_bytes()
        if hashlib.sha256(content).hexdigest() != network.sha256:
            raise BundleError(
                f"{self.directory / network.file} does not match its hash. Copy the bundle again."
            )
        return content


def _parse(text: bytes, directory: Path) -> Manifest:
    try:
        content = json.loads(text)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise BundleError(
                f"{directory} has bundle format {version}, and this pacsai reads up to {FORMAT_VERSION}. "
                "Upgrade pacsai."
            )
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise BundleError(
            f"{directory / MANIFEST}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    except ValueError, KeyError, TypeError:
        raise BundleError(f"{directory / MANIFEST} is not a bundle manifest.") from None
