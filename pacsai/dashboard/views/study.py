"""One image: its picture, findings, history and files."""

from pathlib import Path

from flask import Blueprint, Response, abort, flash, g, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pacsai.dashboard import overlays
from pacsai.dashboard.access import readers
from pacsai.dashboard.context import chosen, node, record, record_now
from pacsai.dashboard.formats import counted
from pacsai.dashboard.timeline import timeline
from pacsai.errors import PacsaiError
from pacsai.monitoring.health import seconds_since
from pacsai.results import wording
from pacsai.storage import audit, feedback, retention
from pacsai.storage.readings import StoredReading
from pacsai.storage.schema import UNFINISHED, Delivery, Image, Result, State
from pacsai.storage.spool import HEATMAP, LUNGS, PREVIEW

blueprint = Blueprint("study", __name__, url_prefix="/images/<id:image_id>")

VIEWED = "viewed"
#: Seconds by which the previews may trail the results.
PREVIEW_LAG = 10
ANSWERS = {"present": True, "absent": False, "withdrawn": None}


def _image(db: Session, image_id: int) -> Image:
    return db.get(Image, image_id) or abort(404, "There is no such image. It may have been erased.")


def _view(image_id: int) -> Image:
    with node.store.db.read() as db:
        image = _image(db, image_id)
        recorded = audit.just_recorded(db, g.user.name, VIEWED, image_id)
    if not recorded:
        with node.store.db.write(durable=False) as db:
            record(db, VIEWED, image_id=image_id)
    return image


def _reading(image: Image) -> StoredReading | None:
    return StoredReading.model_validate(image.reading) if image.reading else None


def _existing(path: Path) -> Path:
    return path if path.exists() else abort(404, "That file is not on this node, or not any more.")


@blueprint.get("")
@readers
def show(image_id: int) -> str:
    image = _view(image_id)
    with node.store.db.read() as db:
        results = db.scalars(
            select(Result).filter_by(image_id=image_id, run=image.run).order_by(Result.id)
        ).all()
        deliveries = db.scalars(select(Delivery).filter_by(image_id=image_id).order_by(Delivery.id)).all()
        verdicts = {label: each for (_, label), each in feedback.of_images(db, [image_id]).items()}
        older = db.scalar(select(func.max(Image.id)).where(Image.id < image_id))
        newer = db.scalar(select(func.min(Image.id)).where(Image.id > image_id))
    has_picture = node.store.spool.file(image.folder, PREVIEW).exists()
    picture_is_coming = image.reading and not has_picture and seconds_since(image.finished_at) < PREVIEW_LAG
    in_progress = image.state in UNFINISHED or picture_is_coming
    return render_template(
        "study.html",
        image=image,
        reading=None if in_progress else _reading(image),
        in_progress=in_progress,
        has_picture=has_picture,
        results=results,
        sendable=bool(deliveries),
        steps=timeline(image, deliveries),
        verdicts=verdicts,
        older=older,
        newer=newer,
    )


@blueprint.get("/picture.jpg")
@readers
def picture(image_id: int) -> Response:
    return send_file(_existing(node.store.spool.file(_view(image_id).folder, PREVIEW)))


@blueprint.get("/lungs.svg")
@readers
def lungs(image_id: int) -> Response:
    image = _view(image_id)
    reading = _reading(image) or abort(404)
    path = _existing(node.store.spool.file(image.folder, LUNGS))
    return Response(overlays.lung_outlines(path, reading.sides_known), mimetype="image/svg+xml")


@blueprint.get("/heatmap.png")
@readers
def heatmap(image_id: int) -> Response:
    image = _view(image_id)
    reading = _reading(image) or abort(404)
    path = _existing(node.store.spool.file(image.folder, HEATMAP))
    call = wording.overall_call(reading.findings)
    return Response(overlays.coloured_heatmap(path, call), mimetype="image/png")


@blueprint.get("/results/<id:result_id>")
@readers
def download(image_id: int, result_id: int) -> Response:
    with node.store.db.read() as db:
        image = _image(db, image_id)
        result = db.scalar(select(Result).filter_by(id=result_id, image_id=image_id)) or abort(404)
    return _export(image, node.store.spool.file(image.folder, result.file), result.kind)


@blueprint.get("/source")
@readers
def download_source(image_id: int) -> Response:
    with node.store.db.read() as db:
        image = _image(db, image_id)
    return _export(image, node.store.spool.source(image.folder), "source")


def _export(image: Image, path: Path, kind: str) -> Response:
    _existing(path)
    record_now("downloaded", kind, [image.id])
    return send_file(path, "application/dicom", as_attachment=True, download_name=f"{image.id}-{kind}.dcm")


@blueprint.post("/feedback")
@readers
def give_feedback(image_id: int) -> ResponseReturnValue:
    label = chosen("label", {label.value: label for label in wording.SHOWN})
    seen = chosen("answer", ANSWERS)
    with node.store.db.write() as db:
        if _image(db, image_id).state is not State.ANALYZED:
            abort(409, "This image has no findings to agree or disagree with.")
        feedback.give(db, image_id, label, seen, g.user.name)
        # The answer is left out: it is a finding about a patient, and the trail outlives their erasure.
        record(db, "withdrew feedback" if seen is None else "gave feedback", label, image_id)
    return "", 204


@blueprint.post("/erase")
def erase(image_id: int) -> ResponseReturnValue:
    with node.store.db.read() as db:
        image = _image(db, image_id)
    if not image.patient_id:
        raise PacsaiError("This image has no patient ID, so its patient's images cannot be told from others.")
    count = retention.erase_patient(node.store, image.patient_id, image.issuer)
    record_now("erased a patient", counted(count, "image"), [image_id])
    flash(f"{counted(count, 'image')} erased from this node. Results already sent remain in the PACS.")
    return redirect(url_for("images.show"), 303)
