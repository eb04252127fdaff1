"""From pictures to readings: gate, localise, segment, classify."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pacsai.errors import BundleError, Refusal, Unsuitable
from pacsai.findings import Call, Label, Reading, Side
from pacsai.inference import maps, runtime
from pacsai.inference.bundle import Bundle
from pacsai.inference.ensemble import Ensemble, Opinion, decide, mean_logits, probabilities
from pacsai.inference.gate import Admitted, Gate
from pacsai.inference.geometry import Grey, scaled_to
from pacsai.inference.lungs import LungFinder, Lungs
from pacsai.inference.novelty import novelty
from pacsai.inference.preprocess import WORKING_SIDE, sigmoid

#: Lungs narrower than this many pixels of the given picture show no texture to judge.
LEAST_LUNG_PIXELS = 80


@dataclass(frozen=True, eq=False)
class Examination:
    """The networks' raw output for one picture, upright and at working size."""

    admitted: Admitted
    lungs: Lungs
    opinions: Sequence[Opinion]


class Analyser:
    """A picture is 2-D uint8 with bone white. `mirrored` is what its header claims, if anything."""

    def __init__(
        self, bundle: Bundle, device: Literal["auto"] | runtime.Device = "auto", threads: int | None = None
    ) -> None:
        manifest = bundle.manifest
        if not manifest.members:
            raise BundleError(f"{bundle.directory} holds no classifier.")
        self.bundle = bundle
        self.device = runtime.choose_device(device, bundle)
        gate, localiser, segmenter, *members = (
            runtime.load(bundle, network, self.device, threads) for network in manifest.networks
        )
        self.gate = Gate(gate, manifest.gate_limits)
        self.finder = LungFinder(localiser, segmenter)
        self.ensemble = Ensemble(list(zip(manifest.members, members, strict=True)))

    def read(self, picture: Grey, mirrored: bool | None = None) -> Reading:
        (result,) = self.read_batch([picture], [mirrored])
        if isinstance(result, Refusal):
            raise result
        return result

    def read_batch(
        self, pictures: Sequence[Grey], mirrored: Sequence[bool | None] | None = None
    ) -> list[Reading | Refusal]:
        return [
            result if isinstance(result, Refusal) else self.interpret(result, picture.shape)
            for result, picture in zip(self.examine(pictures, mirrored), pictures, strict=True)
        ]

    def examine(
        self, pictures: Sequence[Grey], mirrored: Sequence[bool | None] | None = None
    ) -> list[Examination | Refusal]:
        """Each network sees all the pictures that are still in play at once."""
        working = [scaled_to(picture, WORKING_SIDE) for picture in pictures]
        verdicts = self.gate.admit(working, mirrored or [None] * len(pictures))
        results: dict[int, Examination | Refusal] = {
            i: v for i, v in enumerate(verdicts) if isinstance(v, Refusal)
        }
        admitted = {i: v for i, v in enumerate(verdicts) if isinstance(v, Admitted)}
        chests = [verdict.chest for verdict in admitted.values()]
        found = self.finder.find([chest.picture for chest in chests], [chest.content for chest in chests])
        usable = {}
        for index, lungs in zip(admitted, found, strict=True):
            if fault := lungs.fault() or _too_small(lungs, pictures[index]):
                results[index] = fault
            else:
                usable[index] = lungs
        upright = [admitted[index].chest.picture for index in usable]
        masks = [lungs.mask(picture.shape) for lungs, picture in zip(usable.values(), upright, strict=True)]
        for index, opinions in zip(usable, self.ensemble.consult(upright, masks), strict=True):
            results[index] = Examination(admitted[index], usable[index], opinions)
        return [results[index] for index in range(len(pictures))]

    def interpret(self, examination: Examination, shape: tuple[int, ...]) -> Reading:
        """Makes the calls, and lays the maps on a picture of the given shape, as it was before correction."""
        manifest, admitted, opinions = self.bundle.manifest, examination.admitted, examination.opinions
        if not manifest.calibration or not manifest.appearance:
            raise BundleError(f"{self.bundle.directory} is not calibrated. Export it again.")
        scores = probabilities(mean_logits(opinions), manifest)
        findings = decide(scores, manifest.thresholds)

        pose, crop = admitted.chest.pose, opinions[0].crop
        upright_shape = shape[::-1] if pose.quarter_turns % 2 else shape
        # The patient's right is on the left of a picture that is not mirrored.
        sides = (Side.LEFT, Side.RIGHT) if admitted.mirrored else (Side.RIGHT, Side.LEFT)
        lungs = examination.lungs.mask(upright_shape, sides)
        opacity = maps.opacity_map(opinions)
        strength = scores.get(Label.PNEUMONIA, scores.get(Label.COVID19, 0.0))
        heatmap = crop.box.paste(maps.heatmap(opinions, opacity, strength), upright_shape)
        heatmap *= lungs > 0

        extents = None
        if opacity is not None and manifest.opaque_from and findings[Label.PNEUMONIA].call is not Call.ABSENT:
            working_shape = admitted.chest.picture.shape
            opaque = crop.box.paste(opacity, working_shape) >= manifest.opaque_from
            small = examination.lungs.mask(working_shape, sides)
            extents = {side: maps.extent(opaque, small == np.uint8(side)) for side in Side}
        return Reading(
            findings=findings,
            member_scores={
                o.member.name: {label: sigmoid(z) for label, z in o.logits.items()} for o in opinions
            },
            lungs=pose.apply(lungs),
            sides_known=admitted.mirrored is not None,
            heatmap=pose.apply(heatmap),
            opacity=extents,
            corrections=admitted.corrections,
            novelty=novelty(crop, manifest.appearance),
            model=self.bundle.identity,
        )


def _too_small(lungs: Lungs, picture: Grey) -> Refusal | None:
    if max(lungs.box.width, lungs.box.height) * max(picture.shape) < LEAST_LUNG_PIXELS:
        return Unsuitable("lungs_too_small", "The lungs cover too few pixels to be judged.")
    return None
