"""Decides from the pixels whether a picture is a whole frontal chest, and sets it upright."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pacsai.errors import NotForUs, Refusal, Unsuitable
from pacsai.findings import Correction
from pacsai.inference.bundle import GateLimits
from pacsai.inference.geometry import Box, Grey, Pose
from pacsai.inference.preprocess import View, content_box, sigmoid, whole_input
from pacsai.inference.runtime import Outputs, Session

#: How sure the gate must be of a pose, after any correction, and of which side the heart is on.
SURE_OF_POSE = 0.7
SURE_OF_SIDES = 0.9
#: Under this probability of a frontal chest, a picture is skipped without telling the PACS.
CLEARLY_NO_CHEST = 0.3


@dataclass(frozen=True, eq=False)
class Chest:
    """An upright picture with bone white, which may still be mirrored."""

    picture: Grey
    content: Box
    pose: Pose = Pose()
    inverted: bool = False


@dataclass(frozen=True, eq=False)
class Admitted:
    chest: Chest
    #: None when right and left cannot be told.
    mirrored: bool | None

    @property
    def corrections(self) -> tuple[Correction, ...]:
        made = {
            Correction.INVERTED: self.chest.inverted,
            Correction.ROTATED: self.chest.pose.quarter_turns % 2,
            Correction.UPSIDE_DOWN: self.chest.pose.quarter_turns == 2,
            Correction.MIRRORED: self.mirrored,
        }
        return tuple(correction for correction, done in made.items() if done)


@dataclass(frozen=True)
class Gate:
    network: Session
    limits: GateLimits

    def admit(self, pictures: Sequence[Grey], claims: Sequence[bool | None]) -> list[Admitted | Refusal]:
        """`claims` holds, for each picture, whether its header says that it is mirrored."""
        chests = [Chest(picture, content_box(picture)) for picture in pictures]
        return [self._judge(*case) for case in zip(chests, self._look(chests), claims, strict=True)]

    def _look(self, chests: Sequence[Chest]) -> list[Outputs]:
        return self.network(
            [whole_input(chest.picture, chest.content, self.network.size) for chest in chests]
        )

    def _judge(self, chest: Chest, seen: Outputs, claim: bool | None) -> Admitted | Refusal:
        pose, inverted = Pose(int(seen["turns"].argmax())), bool(seen["inverted"] > 0)
        if pose.quarter_turns or inverted:
            # A correction is trusted only if the corrected picture then looks right by itself.
            picture = pose.undo(255 - chest.picture if inverted else chest.picture)
            chest = Chest(picture, content_box(picture), pose, inverted)
            (seen,) = self._look([chest])
        view = dict(zip(View, _softmax(seen["view"]).tolist(), strict=True))
        frontal = view[View.FRONTAL] + view[View.CUT_OFF]
        if frontal < min(CLEARLY_NO_CHEST, self.limits.chest_from):
            if view[View.LATERAL] > view[View.OTHER]:
                return NotForUs(
                    "lateral_view", "The picture shows a lateral view. Only frontal chests are analysed."
                )
            return NotForUs("not_a_chest", "The picture does not show a frontal chest.")
        if frontal < self.limits.chest_from:
            return Unsuitable("view_unclear", "The picture could not be confirmed as a frontal chest.")
        if view[View.CUT_OFF] >= self.limits.cut_off_from:
            return Unsuitable("lungs_cut_off", "Part of the lungs lies outside the picture.")
        if min(_softmax(seen["turns"])[0], sigmoid(-seen["inverted"].item())) < SURE_OF_POSE:
            return Unsuitable("orientation_unclear", "The picture's orientation or grey polarity is unclear.")
        return Admitted(chest, handedness(sigmoid(seen["mirrored"].item()), claim))


def handedness(looks_mirrored: float, claim: bool | None) -> bool | None:
    """Whether the picture is mirrored, or None to withhold right and left.

    Pixels alone never prove a mirrored picture, because situs inversus looks the same. Nor does the header
    alone, because many devices write a constant there.
    """
    if claim is None:
        return False if looks_mirrored <= 1 - SURE_OF_SIDES else None
    agrees = looks_mirrored >= SURE_OF_SIDES if claim else looks_mirrored < 0.5
    return claim if agrees else None


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    powers = np.exp(logits - logits.max())
    return np.asarray(powers / powers.sum())
