"""How well the model's calls match what this hospital's readers saw."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pacsai.findings import Call
from pacsai.monitoring.proportion import Proportion


class Case(NamedTuple):
    """One finding on one image: what the model said, and whether the reader saw it."""

    probability: float
    call: str
    seen: bool


@dataclass(frozen=True)
class Agreement:
    """Counts of images by the model's call, where the reader did and did not see the finding.

    An undetermined call is neither right nor absent: it lowers sensitivity or specificity, so that a model
    cannot look better by abstaining, and it is left out of the predictive values.
    """

    seen: Counter[str]
    unseen: Counter[str]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> Agreement:
        return cls(
            Counter(call for _, call, seen in cases if seen),
            Counter(call for _, call, seen in cases if not seen),
        )

    @property
    def total(self) -> int:
        return self.seen.total() + self.unseen.total()

    @property
    def sensitivity(self) -> Proportion:
        return Proportion(self.seen[Call.PRESENT], self.seen.total())

    @property
    def specificity(self) -> Proportion:
        return Proportion(self.unseen[Call.ABSENT], self.unseen.total())

    @property
    def positive_predictive_value(self) -> Proportion:
        return Proportion(self.seen[Call.PRESENT], self.seen[Call.PRESENT] + self.unseen[Call.PRESENT])

    @property
    def negative_predictive_value(self) -> Proportion:
        return Proportion(self.unseen[Call.ABSENT], self.unseen[Call.ABSENT] + self.seen[Call.ABSENT])


def at_thresholds(cases: Sequence[Case], thresholds: Iterable[float]) -> dict[float, Agreement]:
    """What each single threshold would have done: present from it up, absent below."""
    seen = sorted(case.probability for case in cases if case.seen)
    unseen = sorted(case.probability for case in cases if not case.seen)

    def calls(scores: list[float], threshold: float) -> Counter[str]:
        below = bisect_left(scores, threshold)
        return Counter({Call.ABSENT: below, Call.PRESENT: len(scores) - below})

    return {value: Agreement(calls(seen, value), calls(unseen, value)) for value in thresholds}
