"""Readers' verdicts as a training table."""

import csv
import hmac
import io
import re
from collections.abc import Iterator

from pacsai.findings import Label
from pacsai.storage import feedback, logins
from pacsai.storage.schema import Image
from pacsai.storage.store import Store

LABELS = (Label.PNEUMONIA, Label.COVID19)
#: Of every 20 patients, 14 are for training and 3 each for validation and test.
SPLITS = ("train",) * 14 + ("validation",) * 3 + ("test",) * 3


def training_csv(store: Store) -> Iterator[str]:
    """Lines of CSV. No cell starts with a peer's text, so none can be a spreadsheet formula."""
    key = logins.secret(store.db, "pseudonym_key").encode()
    yield _line("image", "split", "patient", "source", *LABELS)
    for image, seen in feedback.labelled_images(store.db):
        # The same in every export, so that a patient never moves from the test split into training.
        patient = hmac.new(key, _identity(image).encode(), "sha256").hexdigest()[:16]
        yield _line(
            store.spool.source(image.folder).absolute(),
            SPLITS[int(patient, 16) % len(SPLITS)],
            f"p{patient}",
            re.sub(r"\W+", "-", f"local {image.device}").strip("-"),
            *(int(seen[label]) if label in seen else "" for label in LABELS),
        )


def _identity(image: Image) -> str:
    """Ignores the issuer: joining two patients costs nothing, and parting one would leak across splits."""
    return image.patient_id or (image.name_key + image.birth_date) or image.study_instance_uid


def _line(*cells: object) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
