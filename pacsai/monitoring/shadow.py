"""A shadow bundle beside the active one, on the same images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pacsai.monitoring.agreement import Agreement, Case
from pacsai.monitoring.proportion import Proportion


class Pair(NamedTuple):
    """One finding on one image. The shadow's score is None where it refused the image."""

    image_id: int
    active_probability: float
    active_call: str
    shadow_probability: float | None
    shadow_call: str | None
    seen: bool | None


@dataclass(frozen=True)
class Comparison:
    #: Images by the active bundle's call and the shadow's.
    calls: Counter[tuple[str, str | None]]
    same: Proportion
    differing: list[Pair]
    #: Both on the same images: those with a reader's verdict. A refusal counts like an undetermined call.
    active: Agreement
    shadow: Agreement


def compare(pairs: Sequence[Pair]) -> Comparison:
    differing = [pair for pair in pairs if pair.active_call != pair.shadow_call]
    read = [(pair, pair.seen) for pair in pairs if pair.seen is not None]
    return Comparison(
        calls=Counter((pair.active_call, pair.shadow_call) for pair in pairs),
        same=Proportion(len(pairs) - len(differing), len(pairs)),
        differing=differing,
        active=Agreement.of([Case(pair.active_probability, pair.active_call, seen) for pair, seen in read]),
        shadow=Agreement.of(
            [Case(pair.shadow_probability or 0, pair.shadow_call or "refused", seen) for pair, seen in read]
        ),
    )
