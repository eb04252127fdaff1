"""Runs table rows through the serving code."""

from collections.abc import Iterator, Sequence

from rich.progress import track

from pacsai.errors import Refusal
from pacsai.inference import maps
from pacsai.inference.analyser import Analyser, Examination
from pacsai.training.data import load_picture
from pacsai.training.tables import Row

BATCH = 32


def examine(
    analyser: Analyser, rows: Sequence[Row], doing: str
) -> Iterator[tuple[Row, Examination | Refusal]]:
    for start in track(range(0, len(rows), BATCH), doing, transient=True):
        batch = rows[start : start + BATCH]
        yield from zip(batch, analyser.examine([load_picture(row.image) for row in batch]), strict=True)


def opacity_in_lungs(examination: Examination) -> maps.Map | None:
    """The opacity map on the grid of the picture as it was given."""
    opacity, chest = maps.opacity_map(examination.opinions), examination.admitted.chest
    if opacity is None:
        return None
    shape = chest.picture.shape
    return chest.pose.apply(
        examination.opinions[0].crop.box.paste(opacity, shape) * examination.lungs.mask(shape, (1, 1))
    )
