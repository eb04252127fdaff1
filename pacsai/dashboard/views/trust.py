"""Whether the model is right here: readers' agreement, and drift."""

from flask import Blueprint, Response, abort, flash, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from pacsai.dashboard.access import readers
from pacsai.dashboard.context import chosen, go_back, node, record, record_now
from pacsai.dashboard.views.bundles import thresholds_of
from pacsai.monitoring import drift
from pacsai.monitoring.agreement import Agreement, Case, at_thresholds
from pacsai.monitoring.export import training_csv
from pacsai.results import wording
from pacsai.storage import devices, feedback
from pacsai.storage.schema import BundleRole, InstalledBundle

blueprint = Blueprint("trust", __name__)

USUAL_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


@blueprint.get("/agreement")
@readers
def agreement() -> str:
    tried = request.args.get("threshold", type=float)
    if request.args.get("threshold") and not (tried is not None and 0 <= tried <= 1):
        abort(400, "A threshold is a number from 0 to 1, such as 0.35.")
    findings = {}
    with node.store.db.read() as db:
        installed = db.scalars(select(InstalledBundle).order_by(InstalledBundle.installed_at)).all()
        active = next((each for each in installed if each.role is BundleRole.ACTIVE), None)
        bundle = next((each for each in installed if each.digest == request.args.get("bundle")), active)
        for label in wording.SHOWN:
            if bundle and (cases := list(map(Case._make, feedback.cases(db, label, bundle.digest)))):
                own = thresholds_of(bundle.digest).get(label)
                thresholds = {*USUAL_THRESHOLDS, tried, own.present_from if own else None}
                findings[label] = (
                    Agreement.of(cases),
                    own,
                    at_thresholds(cases, sorted(each for each in thresholds if each is not None)),
                )
    return render_template(
        "agreement.html",
        installed=installed,
        bundle=bundle,
        findings=findings,
        tried=tried,
        latest=feedback.LATEST,
    )


@blueprint.get("/agreement/feedback.csv")
def export() -> Response:
    record_now("exported feedback")
    headers = {"Content-Disposition": "attachment; filename=feedback.csv"}
    return Response(training_csv(node.store), mimetype="text/csv", headers=headers)


@blueprint.get("/drift")
@readers
def show_drift() -> str:
    return render_template("drift.html", devices=node.drift.devices(max_age_seconds=0), limits=drift)


@blueprint.post("/drift/restart")
def restart_baseline() -> ResponseReturnValue:
    with node.store.db.write() as db:
        device = chosen("device", {name: name for name in devices.names(db)})
        devices.restart_baseline(db, device)
        record(db, "restarted a drift baseline", device)
    flash(f"The next {drift.WINDOW} images from {device} will be its baseline.")
    return go_back()
