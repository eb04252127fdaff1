"""Reads a table of pictures and labels, as people and spreadsheets really save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacsai.errors import PacsaiError
from pacsai.findings import Label

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TRUTHS = {
    **dict.fromkeys(("1", "true", "yes", "y", "positive"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "negative"), 0),
    **dict.fromkeys(("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"), None),
}
REQUIRED = ("image", "split", "patient")
KNOWN = (
    *REQUIRED,
    "source",
    "pneumonia",
    "covid19",
    "lung_mask",
    "infection_mask",
    "findings_image",
    "shows",
)


@dataclass(frozen=True, eq=False)
class Row:
    image: Path
    split: str
    patient: str
    source: str
    pneumonia: int | None
    covid19: int | None
    lung_mask: Path | None
    infection_mask: Path | None
    #: Every column, as text.
    cells: dict[str, str]
    #: The file and line, for messages.
    place: str

    def truth(self, label: Label) -> int | None:
        """None for unknown."""
        if label is not Label.CONTROL:
            return self.pneumonia if label is Label.PNEUMONIA else self.covid19
        if self.pneumonia or self.covid19:
            return 0
        return None if None in (self.pneumonia, self.covid19) else 1


def read_table(path: Path) -> list[Row]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise PacsaiError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    try:
        rows = [_row(cells, path.parent, f"{path}, line {line}") for line, cells in _records(text, path)]
    except csv.Error as error:
        raise PacsaiError(f"{path} is not a CSV file: {error}") from None
    check_splits(rows)
    first: dict[Path, Row] = {}
    for row in rows:
        if (earlier := first.setdefault(row.image, row)) is not row:
            raise PacsaiError(f"{row.place}: this image is already listed at {earlier.place}.")
    return rows


def check_splits(rows: list[Row]) -> None:
    first: dict[str, Row] = {}
    for row in rows:
        earlier = first.setdefault(row.patient, row)
        if earlier.split != row.split:
            raise PacsaiError(
                f"{row.place}: this patient is in {row.split} here and in {earlier.split} at {earlier.place}. "
                "Keep each patient in one split."
            )


def _column(heading: str) -> str:
    """`COVID-19` and `Lung mask` name the columns `covid19` and `lung_mask`."""
    bare = re.sub(r"[\W_]", "", heading.casefold())
    return next((name for name in KNOWN if name.replace("_", "") == bare), heading.strip())


def _records(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line that names the required columns, so titles above it do no harm."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = (
            [_column(heading) for heading in cells] for cells, _ in zip(reader, range(20), strict=False)
        )
        if columns := next((names for names in headers if set(REQUIRED) <= set(names)), None):
            break
    else:
        raise PacsaiError(f"{path} has no header line with the columns {', '.join(REQUIRED)}.")
    if twice := [name for name in KNOWN if columns.count(name) > 1]:
        raise PacsaiError(f"{path} has the column {twice[0]} twice.")
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if any(cells[len(columns) :]):
            raise PacsaiError(
                f"{path}, line {reader.line_num}: more cells than columns. Quote text that holds {delimiter!r}."
            )
        if any(cells) and [_column(cell) for cell in cells[:2]] != columns[:2]:
            yield reader.line_num, dict(zip(columns, cells + [""] * len(columns), strict=False))


def _row(cells: dict[str, str], folder: Path, place: str) -> Row:
    def file(column: str) -> Path | None:
        if not cells.get(column):
            return None
        path = folder / cells[column].replace("\\", "/")
        if not path.is_file():
            raise PacsaiError(f"{place}: the {column} file {path} does not exist.")
        return path

    def word(column: str) -> str:
        """One spelling, so that a patient cannot hide in two splits behind case or composed accents."""
        return unicodedata.normalize("NFKC", cells.get(column, "")).casefold().strip("\0")

    def truth(column: str) -> int | None:
        value = word(column)
        with suppress(ValueError):
            value = f"{float(value.replace(',', '.')):g}"
        if value not in TRUTHS:
            raise PacsaiError(f"{place}: {column} is {cells[column]!r}. Use 1, 0, or a blank for unknown.")
        return TRUTHS[value]

    if empty := [column for column in REQUIRED if not cells[column]]:
        raise PacsaiError(f"{place}: {empty[0]} is empty.")
    if word("split") not in SPLITS:
        raise PacsaiError(f"{place}: split is {cells['split']!r}. Use train, validation or test.")
    image = file("image")
    assert image
    return Row(
        image=image,
        split=SPLITS[word("split")],
        patient=word("patient"),
        source=word("source") or "unnamed",
        pneumonia=truth("pneumonia"),
        covid19=truth("covid19"),
        lung_mask=file("lung_mask"),
        infection_mask=file("infection_mask"),
        cells=cells,
        place=place,
    )
