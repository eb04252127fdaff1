"""From a DICOM file to a display-ready picture. The header modules load no codec, for the listener's sake."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def read_picture(path: Path | str, longest_side: int = 1024, frame: int = 0) -> NDArray[np.uint8]:
    """The picture that the networks are given, with no header rule applied. Raises a `Refusal`."""
    from pacsai.radiograph.decoding import read_frame
    from pacsai.radiograph.display import display, halvings
    from pacsai.radiograph.header import read_header

    header = read_header(Path(path))
    pixels = read_frame(Path(path), header, frame, halvings(header, longest_side))
    return display(header, pixels, longest_side).picture
