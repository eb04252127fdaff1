"""A share of a count, with its uncertainty."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Proportion:
    count: int
    total: int

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays sound for few cases and for shares near 0 or 1."""
        if not self.total:
            return 0.0, 1.0
        centre = self.count + Z_95**2 / 2
        spread = Z_95 * sqrt(self.count * (self.total - self.count) / self.total + Z_95**2 / 4)
        scale = self.total + Z_95**2
        return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)
