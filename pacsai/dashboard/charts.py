"""The geometry of column charts, in percent of the plot. The template draws it as SVG."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10

#: The share of a column's room that its bars fill.
FILL = 0.74
HISTOGRAM_BINS = 10


@dataclass(frozen=True)
class Bar:
    series: str
    value: float
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    #: The value at the top of the axis.
    top: float


def columns(series: Mapping[str, Sequence[float | None]], stacked: bool = False, least: float = 0) -> Chart:
    """The series lie on one another when stacked, and side by side otherwise."""
    table = [[value or 0 for value in column] for column in zip(*series.values(), strict=True)]
    top = _round_up(max([least, *map(sum if stacked else max, table)]))
    room = 100 / len(table)
    width = room * FILL / (1 if stacked else len(series))
    bars = []
    for position, column in enumerate(table):
        x, base = room * (position + (1 - FILL) / 2), 100.0
        for name, value in zip(series, column, strict=True):
            height = 100 * value / top
            if value:
                bars.append(Bar(name, value, *(round(each, 2) for each in (x, base - height, width, height))))
            x, base = (x, base - height) if stacked else (x + width, base)
    return Chart(bars, top)


def histograms(names: Iterable[str], samples: Iterable[Sequence[float]]) -> Chart:
    return columns(dict(zip(names, map(_histogram, samples), strict=True)))


def _histogram(scores: Sequence[float]) -> list[float]:
    """The share of the scores in each tenth of 0 to 1."""
    counts = Counter(min(int(score * HISTOGRAM_BINS), HISTOGRAM_BINS - 1) for score in scores)
    return [counts[position] / (len(scores) or 1) for position in range(HISTOGRAM_BINS)]


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    if value <= 0:
        return 1
    unit = 10.0 ** floor(log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value * (1 - 1e-9))
