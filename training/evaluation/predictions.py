"""What a bundle says about each row of a table, as data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacsai.errors import Refusal
from pacsai.findings import Label, Reading
from pacsai.inference.analyser import Analyser, Examination
from pacsai.training.data import load_mask, load_picture
from pacsai.training.evaluation.examine import examine, opacity_in_lungs
from pacsai.training.evaluation.metrics import dice
from pacsai.training.tables import Row


def predict(analyser: Analyser, rows: Sequence[Row], doing: str = "Scoring") -> pd.DataFrame:
    """One line for each row. A figure that does not apply to a row is NaN, and `refusal` is "" if analysed."""
    records = []
    for row, result in examine(analyser, rows, doing):
        record: dict[str, Any] = {"image": row.cells["image"], "patient": row.patient, "source": row.source}
        record |= {f"{label} truth": row.truth(label) for label in Label}
        if isinstance(result, Refusal):
            record["refusal"] = result.code
        else:
            reading = analyser.interpret(result, load_picture(row.image).shape)
            record |= {"refusal": "", "sides withheld": not reading.sides_known}
            for label, finding in reading.findings.items():
                record |= {str(label): finding.probability, f"{label} call": str(finding.call)}
            for member, scores in reading.member_scores.items():
                record |= {f"{label} by {member}": score for label, score in scores.items()}
            record |= _overlaps(row, reading, result, analyser.bundle.manifest.opaque_from)
        records.append(record)
    frame = pd.DataFrame(records)
    numbers = [str(label) + suffix for label in Label for suffix in ("", " truth")]
    return frame.astype({column: float for column in numbers if column in frame})


def _overlaps(row: Row, reading: Reading, result: Examination, opaque_from: float | None) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if row.lung_mask:
        figures["masks from"] = row.cells.get("masks_from") or "all"
        figures["lung dice"] = dice(reading.lungs > 0, load_mask(row.lung_mask, reading.lungs.shape) > 0)
    if row.infection_mask:
        infected = load_mask(row.infection_mask, reading.lungs.shape) > 0
        # The heatmap is 8-bit, so its peak can be a plateau.
        figures["peak inside"] = float(np.mean(infected[reading.heatmap == reading.heatmap.max()]) > 0.5)
        if opaque_from and (opacity := opacity_in_lungs(result)) is not None:
            figures["opacity dice"] = dice(opacity >= opaque_from, infected)
            # Infections are often so wide that this is hard to beat.
            figures["if all lung were opaque"] = dice(reading.lungs > 0, infected)
    return figures
