"""Which files to analyse, and where each one's results go."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pacsai.errors import PacsaiError


def find(paths: Iterable[Path], out: Path | None) -> list[Path]:
    """Each file once. DICOM files have no reliable suffix, so all but the hidden ones count."""
    found = [file for path in paths for file in (_walk(path, out) if os.path.isdir(path) else [path])]  # noqa: PTH112
    if not found:
        raise PacsaiError("there are no files in that folder")
    return list(dict.fromkeys(found))


def _walk(top: Path, out: Path | None) -> Iterator[Path]:
    unlistable: list[Path] = []
    results = out and out.resolve()
    for folder, folders, names in os.walk(top, onerror=lambda error: unlistable.append(Path(error.filename))):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(folder, name).resolve() != results
        )
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")
    # Opening these fails too, and so each gets its line with the reason.
    yield from unlistable


def results_folder(out: Path, file: Path) -> Path:
    """Exports reuse names such as IM0001, so the whole path decides: no patient's results replace another's."""
    digest = hashlib.sha256(os.fsencode(file.absolute())).hexdigest()[:8]
    return out / f"{file.name.removesuffix('.dcm')[:60]}-{digest}"
