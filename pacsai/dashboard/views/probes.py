"""For machines: no login, and no patient data."""

from flask import Blueprint, Response
from flask.typing import ResponseReturnValue
from prometheus_client import generate_latest
from sqlalchemy.exc import SQLAlchemyError

from pacsai.dashboard.access import public
from pacsai.dashboard.context import node
from pacsai.monitoring.health import take_snapshot
from pacsai.monitoring.metrics import NodeCollector
from pacsai.storage import tallies

blueprint = Blueprint("probes", __name__)


@blueprint.get("/healthz")
@public
def health() -> ResponseReturnValue:
    try:
        snapshot = take_snapshot(node.settings, node.store, node.parts())
    except SQLAlchemyError:
        return {"status": "failing", "checks": {"database": "The database cannot be reached."}}, 503
    if snapshot.problems:
        return {"status": "failing", "checks": snapshot.checks}, 503
    return {"status": "ok", "checks": snapshot.checks}


@blueprint.get("/metrics")
@public
def metrics() -> Response:
    snapshot = take_snapshot(node.settings, node.store, node.parts())
    with node.store.db.read() as db:
        totals = tallies.all_time(db)
    text = generate_latest(NodeCollector(snapshot, totals, node.drift.devices()))
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")
