"""Asks whether a score comes from the lungs, and whether it holds still when nothing has changed."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from rich.progress import track
from sklearn.ensemble import HistGradientBoostingClassifier

from pacsai.findings import Call, Label, Reading
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Framing
from pacsai.inference.geometry import Grey, resize, scaled_to
from pacsai.inference.preprocess import LungCrop, classifier_input, crop_box
from pacsai.training.data import Data, load_picture
from pacsai.training.evaluation import metrics
from pacsai.training.evaluation.figures import Table
from pacsai.training.tables import Row

AUDITED = (Label.PNEUMONIA, Label.COVID19)
STABILITY_IMAGES = 120
PROBE_IMAGES = 3000
PROBE_SIDE = 20


def _scaled(picture: Grey, longest_side: int) -> Grey:
    scale = longest_side / max(picture.shape)
    return np.asarray(cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC), np.uint8)


def _gamma(picture: Grey, gamma: float) -> Grey:
    return np.asarray(np.rint(np.linspace(0, 1, 256) ** gamma * 255).astype(np.uint8)[picture])


def _sharpened(picture: Grey) -> Grey:
    blurred = cv2.GaussianBlur(picture, (0, 0), max(picture.shape) / 250)
    return np.asarray(cv2.addWeighted(picture, 1.8, blurred, -0.8, 0), np.uint8)


def _lettered(picture: Grey) -> Grey:
    marked, (height, width) = picture.copy(), picture.shape
    for text, y in (("L  PORTABLE", 0.05), ("AP SUPINE 120kV", 0.98)):
        cv2.putText(
            marked, text, (width // 50, round(y * height)), cv2.FONT_HERSHEY_SIMPLEX, width / 800, (255,)
        )
    return marked


CHANGES: dict[str, Callable[[Grey], Grey]] = {
    "256 px": lambda picture: scaled_to(picture, 256),
    "700 px": lambda picture: _scaled(picture, 700),
    "3,000 px": lambda picture: _scaled(picture, 3000),
    "gamma 0.7": lambda picture: _gamma(picture, 0.7),
    "gamma 1.4": lambda picture: _gamma(picture, 1.4),
    "sharpened": _sharpened,
    "black border": lambda picture: np.pad(picture, len(picture) // 8),
    "white border": lambda picture: np.pad(picture, len(picture) // 8, constant_values=255),
    "text in the corners": _lettered,
    "grey-inverted": lambda picture: 255 - picture,
    "upside down": lambda picture: np.ascontiguousarray(picture[::-1, ::-1]),
}


def _some(rows: Sequence[Row], count: int) -> list[Row]:
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:count].tolist()]


def stability(analyser: Analyser, rows: Sequence[Row]) -> Table:
    pictures = [load_picture(row.image) for row in _some(rows, STABILITY_IMAGES)]
    plain = [
        (p, r) for p, r in zip(pictures, analyser.read_batch(pictures), strict=True) if isinstance(r, Reading)
    ]
    table: Table = {}
    for name, change in track(CHANGES.items(), "Changing pictures", transient=True):
        pairs = [
            (before.findings[label], after.findings[label])
            for picture, before in plain
            if isinstance(after := analyser.read_batch([change(picture)])[0], Reading)
            for label in AUDITED
        ]
        shifts = [
            abs(a.probability - b.probability) for a, b in pairs if a.probability and b.probability
        ] or [np.nan]
        table[name] = {
            "Images": len(plain),
            "Refused": len(plain) - len(pairs) // len(AUDITED),
            "Mean shift": float(np.mean(shifts)),
            "95th percentile": float(np.percentile(shifts, 95)),
            "Calls reversed": sum({a.call, b.call} == {Call.PRESENT, Call.ABSENT} for a, b in pairs),
        }
    return table


def shortcuts(data: Data, training: Sequence[Row], held_out: Sequence[Row]) -> Table:
    """The AUC that boosted trees reach without seeing the lungs: a floor under what the data gives away."""
    training = _some(training, PROBE_IMAGES)
    framings: dict[Framing, str] = {"outside": "outside the lungs", "shape": "the mask's shape alone"}
    thumbnails: dict[Framing, dict[Row, metrics.Array]] = {framing: {} for framing in framings}
    for row in track([*training, *held_out], "Looking for shortcuts", transient=True):
        picture, lungs = load_picture(row.image), data.lungs(row.image)
        for framing, kept in thumbnails.items():
            if framing == "outside":
                # Blanked first, and ranked among themselves, so that no lung pixel leaks in.
                seen = resize(cv2.equalizeHist(np.where(lungs, 0, picture)), PROBE_SIDE, PROBE_SIDE)
            else:
                seen = classifier_input(
                    LungCrop.cut(picture, lungs, crop_box(lungs)), PROBE_SIDE, "lung", framing
                )
            kept[row] = seen.ravel()
    table: Table = {}
    for framing, name in framings.items():
        for label in AUDITED:
            fit, test = (
                [row for row in rows if row.truth(label) is not None] for rows in (training, held_out)
            )
            if len({row.truth(label) for row in fit}) < 2 or not test:
                continue
            trees = HistGradientBoostingClassifier(max_iter=60, max_bins=32, random_state=0)
            trees.fit([thumbnails[framing][row] for row in fit], [row.truth(label) for row in fit])
            scores = trees.predict_proba([thumbnails[framing][row] for row in test])[:, 1]
            truth, patients = (
                np.array([row.truth(label) for row in test]),
                np.array([row.patient for row in test]),
            )
            table.setdefault(name, {})[f"{label} AUC"] = metrics.classification(
                truth, scores, scores > 0.5, patients
            )["AUC"]
    return table
