"""From the pipeline's outcome to files and rows."""

import secrets
from typing import Any

import cv2
from pydantic_core import to_jsonable_python
from sqlalchemy import select

from pacsai.errors import Refusal, Status
from pacsai.findings import Label, Reading
from pacsai.pipeline import Outcome
from pacsai.storage import jobs
from pacsai.storage.bells import Topic
from pacsai.storage.database import insert
from pacsai.storage.schema import Image, Result, ShadowScore, State
from pacsai.storage.spool import HEATMAP, LUNGS, PREVIEW
from pacsai.storage.store import Store

COPIED = ("sop_class_uid", "sop_instance_uid", "modality", "series_description")
COPIED_NUMBERS = ("series_number", "instance_number", "rows", "columns")


def save(store: Store, image: Image, outcome: Outcome) -> bool:
    """Files first, then one transaction. False if the job is no longer ours. Safe to call again."""
    # Each try has its own names: a worker that was given up for lost may still be writing.
    prefix = f"{image.run}-{image.attempts}-{secrets.token_hex(4)}"
    files = {f"{prefix}-{result.filename}": result for result in outcome.results}
    values = _columns(outcome)
    try:
        if files:
            store.spool.save(image.folder, {name: result.data for name, result in files.items()})
    except OSError:
        for name in files:
            store.spool.file(image.folder, name).unlink(missing_ok=True)
        if _still_on_record(store, image):
            raise
        return False
    rows = [
        Result(
            image_id=image.id,
            run=image.run,
            kind=result.kind,
            file=name,
            size=len(result.data),
            bundle=values.get("bundle"),
            series_instance_uid=result.series_uid,
            transfer_syntax_uid=result.transfer_syntax,
            **{field: getattr(result, field) for field in COPIED + COPIED_NUMBERS},
        )
        for name, result in files.items()
    ]
    with store.db.write() as session:
        saved = jobs.finish(session, image, values, rows)
    if saved and image.route:
        store.bells.ring(Topic.DELIVERIES)
    return saved


def _still_on_record(store: Store, image: Image) -> bool:
    with store.db.read() as session:
        return (
            session.scalar(select(Image.id).where(Image.id == image.id, Image.purged_at.is_(None)))
            is not None
        )


def remove_leftovers(store: Store, image: Image) -> None:
    """Removes the files of this try and earlier ones that no row names. Those can no longer be committed."""
    with store.db.read() as session:
        named = set(session.scalars(select(Result.file).where(Result.image_id == image.id)))
    for attempt in range(1, image.attempts + 1):
        for path in store.spool.folder(image.folder).glob(f"{image.run}-{attempt}-*"):
            if path.name not in named:
                path.unlink(missing_ok=True)


def _columns(outcome: Outcome) -> dict[str, Any]:
    state = State(outcome.status)
    if outcome.status is Status.NOT_ANALYZED and not outcome.reported:
        state = State.SKIPPED
    values: dict[str, Any] = {"state": state, "reason_code": outcome.code, "reason": outcome.reason}
    if reading := outcome.reading:
        described = {name: value for name, value in vars(reading).items() if name not in ("lungs", "heatmap")}
        described["opacity"] = reading.opacity and {
            side.name.lower(): o for side, o in reading.opacity.items()
        }
        values |= _scores(reading) | {"bundle": reading.model.digest}
        values["reading"] = to_jsonable_python(described, fallback=float)
    return values


def _scores(reading: Reading) -> dict[str, Any]:
    scores: dict[str, Any] = {"novelty": float(reading.novelty)}
    for label in (Label.PNEUMONIA, Label.COVID19):
        finding = reading.findings[label]
        scores[f"{label}_probability"] = None if finding.probability is None else float(finding.probability)
        scores[f"{label}_call"] = finding.call
    return scores


def save_previews(store: Store, image: Image, outcome: Outcome) -> None:
    """For the dashboard, which decodes no DICOM. The picture goes last, so whoever sees it sees all three."""
    pictures = {
        LUNGS: outcome.reading.lungs if outcome.reading else None,
        HEATMAP: outcome.reading.heatmap if outcome.reading else None,
        PREVIEW: outcome.picture,
    }
    for name, pixels in pictures.items():
        if pixels is not None:
            options = [cv2.IMWRITE_JPEG_QUALITY, 92] if name == PREVIEW else []
            store.spool.replace(image.folder, name, cv2.imencode(name, pixels, options)[1].tobytes())
        elif image.run > 1:
            store.spool.file(image.folder, name).unlink(missing_ok=True)


def save_shadow(store: Store, image: Image, digest: str, verdict: Reading | Refusal) -> None:
    values = {"reason_code": verdict.code} if isinstance(verdict, Refusal) else _scores(verdict)
    with store.db.write(durable=False) as session:
        statement = insert(session, ShadowScore).values(image_id=image.id, bundle=digest, **values)
        session.execute(statement.on_conflict_do_nothing())
