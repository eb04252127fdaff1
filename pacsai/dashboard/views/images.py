"""Finding images, acting on many at once, and uploading."""

from collections.abc import Callable, Sequence
from datetime import date

from flask import Blueprint, abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from pacsai.dashboard.access import readers, takes_files
from pacsai.dashboard.context import chosen, go_back, node, record, record_now, row_id
from pacsai.dashboard.formats import STATES, counted
from pacsai.errors import PacsaiError
from pacsai.findings import Call
from pacsai.intake import Origin
from pacsai.results import wording
from pacsai.storage import feedback, jobs, outbox, search
from pacsai.storage.schema import State, Via
from pacsai.storage.store import Store

blueprint = Blueprint("images", __name__)

MAX_UPLOADS = 200
MAX_FAULTS_SHOWN = 5
UNDELIVERED = "undelivered"
FINDINGS = {f"{label}-{call}": (label, call) for label in wording.SHOWN for call in Call}

#: For each action: what does it, its name in the audit trail, what to say, and why it may do nothing.
ACTIONS: dict[str, tuple[Callable[[Store, Sequence[int]], int], str, str, str]] = {
    "retry": (jobs.retry, "asked to retry", "image", "Only a failed image can be retried."),
    "reanalyse": (
        jobs.reanalyse,
        "asked to re-analyse",
        "image",
        "Only a finished image whose file is still here can be re-analysed.",
    ),
    "resend": (outbox.resend, "asked to resend", "result", "There are no results for any destination."),
}


@blueprint.get("/images")
@readers
def show() -> str:
    query = _query()
    with node.store.db.read() as db:
        page = search.find(db, query, request.args.get("after", type=row_id))
        read = {image_id for image_id, _ in feedback.of_images(db, [image.id for image in page.images])}
    filters = {name: request.args[name] for name in _FILTERS if request.args.get(name)}
    with node.store.db.write(durable=False) as db:
        # What was typed could be a patient's name.
        record(db, "listed images", f"{len(page.images)} shown" + "".join(f", by {name}" for name in filters))
    return render_template("images.html", page=page, read=read, filters=filters, findings=FINDINGS)


_FILTERS = ("text", "from", "to", "state", "finding", "device")


def _query() -> search.Query:
    text, first, last, state, finding, device = (request.args.get(name, "") for name in _FILTERS)
    if state not in ("", UNDELIVERED, *STATES) or finding not in ("", *FINDINGS):
        abort(400, "There is no such state or finding.")
    try:
        first_day, last_day = (date.fromisoformat(day) if day else None for day in (first, last))
    except ValueError:
        abort(400, "Write a date as YYYY-MM-DD.")
    return search.Query(
        text=text.strip(),
        first_day=first_day,
        last_day=last_day,
        state=State(state) if state in STATES else None,
        undelivered=state == UNDELIVERED,
        finding=FINDINGS.get(finding),
        device=device,
    )


@blueprint.post("/images")
def act() -> ResponseReturnValue:
    image_ids = request.form.getlist("image", type=row_id)
    if not 0 < len(image_ids) <= MAX_UPLOADS:
        raise PacsaiError(f"Select from 1 to {MAX_UPLOADS} images.")
    operation, action, noun, why_none = chosen("action", ACTIONS)
    if not (count := operation(node.store, image_ids)):
        raise PacsaiError(why_none)
    record_now(action, image_ids=image_ids)
    flash(f"{counted(count, noun)} queued.")
    return go_back()


@blueprint.post("/images/retry-all")
def retry_all() -> ResponseReturnValue:
    count, cursor = 0, None
    while True:
        with node.store.db.read() as db:
            page = search.find(db, search.Query(state=State.FAILED), cursor)
        count += jobs.retry(node.store, [image.id for image in page.images])
        if (cursor := page.cursor) is None:
            break
    record_now("retried all failed images", str(count))
    flash(f"{counted(count, 'image')} queued.")
    return go_back()


@blueprint.get("/upload")
def upload_form() -> str:
    return render_template("upload.html", most=MAX_UPLOADS)


@blueprint.post("/upload")
@takes_files
def upload() -> ResponseReturnValue:
    files = [file for file in request.files.getlist("files") if file.filename]
    image_ids, faults = [], []
    for position, file in enumerate(files, 1):
        try:
            image_ids.append(node.intake.accept_stream(file.stream, Origin(Via.UPLOAD, g.user.name)).image_id)
        except PacsaiError as error:
            # A file's name can hold a patient's, and these messages travel in a cookie.
            faults.append(f"File {position} of {len(files)} was not taken. {error}")
    record_now("uploaded", image_ids=image_ids)
    for fault in faults[:MAX_FAULTS_SHOWN]:
        flash(fault, "error")
    if len(files) == len(image_ids) == 1:
        return redirect(url_for("study.show", image_id=image_ids[0]), 303)
    if len(files) != 1:
        flash(f"{len(image_ids)} of {counted(len(files), 'file')} taken.")
    return redirect(url_for(".show" if image_ids else ".upload_form"), 303)
