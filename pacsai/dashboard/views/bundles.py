"""Trying a new bundle in shadow, promoting it, and rolling back."""

from pathlib import Path

from flask import Blueprint, flash, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from pacsai.dashboard.access import readers
from pacsai.dashboard.context import chosen, go_back, node, record_now
from pacsai.errors import BundleError
from pacsai.findings import Label
from pacsai.inference.bundle import MANIFEST, Manifest, Thresholds
from pacsai.monitoring.shadow import Pair, compare
from pacsai.results import wording
from pacsai.storage import bundles, feedback
from pacsai.storage.schema import BundleRole, InstalledBundle

blueprint = Blueprint("bundles", __name__, url_prefix="/bundles")


def thresholds_of(digest: str) -> dict[Label, Thresholds]:
    """Reads only the manifest, where opening the bundle would hash every network."""
    try:
        manifest = (bundles.directory(node.store, digest) / MANIFEST).read_bytes()
    except FileNotFoundError:
        return {}
    return Manifest.model_validate_json(manifest).thresholds


@blueprint.get("")
@readers
def show() -> str:
    comparisons = {}
    with node.store.db.read() as db:
        installed = db.scalars(select(InstalledBundle).order_by(InstalledBundle.installed_at.desc())).all()
        previous = bundles.previous(db)
        by_role = {bundle.role: bundle for bundle in installed}
        active, shadow = by_role.get(BundleRole.ACTIVE), by_role.get(BundleRole.SHADOW)
        for label in wording.SHOWN:
            if (
                active
                and shadow
                and (pairs := feedback.shadow_pairs(db, label, active.digest, shadow.digest))
            ):
                comparisons[label] = compare(list(map(Pair._make, pairs)))
    return render_template(
        "bundles.html",
        installed=installed,
        thresholds={bundle.digest: thresholds_of(bundle.digest) for bundle in installed},
        previous=previous,
        shadow=shadow,
        comparisons=comparisons,
    )


def _chosen() -> InstalledBundle:
    with node.store.db.read() as db:
        return chosen("digest", {bundle.digest: bundle for bundle in db.scalars(select(InstalledBundle))})


def _done(action: str, bundle: InstalledBundle, outcome: str) -> ResponseReturnValue:
    record_now(action, f"{bundle.name} {bundle.version} {bundle.digest[:12]}")
    flash(f"{bundle.name} {bundle.version} {outcome}.")
    return go_back()


@blueprint.post("/install")
def install() -> ResponseReturnValue:
    directory = Path(request.form["directory"].strip().strip("\"'"))
    if not directory.is_absolute():
        raise BundleError("Give the whole path of the bundle's folder on the node's machine.")
    return _done("installed a bundle", bundles.install(node.store, directory), "is installed")


@blueprint.post("/shadow")
def start_shadow() -> ResponseReturnValue:
    bundles.shadow(node.store, (bundle := _chosen()).digest)
    return _done("started a shadow", bundle, "now scores new images too. Its results are sent nowhere")


@blueprint.post("/unshadow")
def stop_shadow() -> ResponseReturnValue:
    bundle = _chosen()
    bundles.shadow(node.store, None)
    return _done("stopped a shadow", bundle, "has stopped running in shadow")


@blueprint.post("/promote")
def promote() -> ResponseReturnValue:
    bundles.promote(node.store, (bundle := _chosen()).digest)
    return _done("promoted a bundle", bundle, "is active")


@blueprint.post("/roll-back")
def roll_back() -> ResponseReturnValue:
    return _done("rolled back to a bundle", bundles.roll_back(node.store), "is active again")
