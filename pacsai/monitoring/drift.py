"""Whether a device's latest images differ from its own first ones, or from the training data."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import asin, exp, sqrt
from statistics import NormalDist, median
from typing import NamedTuple

from pacsai.findings import Call
from pacsai.monitoring.proportion import Proportion

#: The baseline and the recent window hold this many images each.
WINDOW = 100
#: No check speaks on fewer.
MINIMUM = 40
#: The window is tested after every image, so chance must be far rarer than the usual 1 in 20.
CHANCE = 1e-5
#: Median distance from the training data, in standard deviations, from which a device is unfamiliar.
NOVELTY_LIMIT = 2.0


class Sample(NamedTuple):
    """One image. All three are None when it was refused."""

    probability: float | None
    call: str | None
    novelty: float | None


@dataclass(frozen=True)
class Window:
    size: int
    scores: list[float]
    novelties: list[float]
    positive: Proportion
    refused: Proportion

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Window:
        calls = [call for _, call, _ in samples if call is not None]
        return cls(
            size=len(samples),
            scores=sorted(score for score, _, _ in samples if score is not None),
            novelties=sorted(novelty for _, _, novelty in samples if novelty is not None),
            positive=Proportion(calls.count(Call.PRESENT), len(calls)),
            refused=Proportion(len(samples) - len(calls), len(samples)),
        )

    @property
    def novelty(self) -> float | None:
        return median(self.novelties) if self.novelties else None


@dataclass(frozen=True)
class Drift:
    #: None until the device has sent a full window.
    baseline: Window | None
    #: The latest images that are not part of the baseline.
    recent: Window
    #: What has drifted, as sentences.
    alerts: list[str]

    @property
    def compared(self) -> bool:
        return self.baseline is not None and self.recent.size >= MINIMUM


def assess(baseline: Sequence[Sample] | None, recent: Sequence[Sample]) -> Drift:
    now = Window.of(recent)
    before = Window.of(baseline) if baseline else None
    alerts = []
    # Just after the baseline is fixed the recent window is short, and must not silence a standing alert.
    known = now if len(now.novelties) >= MINIMUM or before is None else before
    if len(known.novelties) >= MINIMUM and median(known.novelties) > NOVELTY_LIMIT:
        alerts.append("The images are unlike the training data.")
    if before:
        if _distributions_differ(before.novelties, now.novelties):
            alerts.append("The distance from the training data has changed.")
        if _distributions_differ(before.scores, now.scores):
            alerts.append("The distribution of scores has changed.")
        if _rates_differ(before.positive, now.positive):
            alerts.append("The positive rate has changed.")
        if _rates_differ(before.refused, now.refused):
            alerts.append("The refusal rate has changed.")
    return Drift(before, now, alerts)


def _distributions_differ(first: list[float], second: list[float]) -> bool:
    """The two-sample Kolmogorov-Smirnov test, on sorted values."""
    n, m = len(first), len(second)
    if min(n, m) < MINIMUM:
        return False
    gap = max(abs(bisect_right(first, x) / n - bisect_right(second, x) / m) for x in first + second)
    return 2 * exp(-2 * gap**2 * n * m / (n + m)) < CHANCE


def _rates_differ(first: Proportion, second: Proportion) -> bool:
    """A z-test after Anscombe's transform, which holds for the rare events that refusals are."""
    if min(first.total, second.total) < MINIMUM:
        return False
    a, b = (2 * asin(sqrt((rate.count + 3 / 8) / (rate.total + 3 / 4))) for rate in (first, second))
    return 2 * NormalDist().cdf(-abs(a - b) / sqrt(1 / first.total + 1 / second.total)) < CHANCE
