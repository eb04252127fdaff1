"""The node at a glance, and its destinations."""

from flask import Blueprint, flash, render_template, request
from flask.typing import ResponseReturnValue

from pacsai.dashboard import charts
from pacsai.dashboard.access import readers
from pacsai.dashboard.context import chosen, go_back, node, record_now
from pacsai.dashboard.formats import counted
from pacsai.errors import PacsaiError
from pacsai.monitoring.health import seconds_since, take_snapshot
from pacsai.network.senders import echo as echo_peer
from pacsai.storage import outbox, search, tallies
from pacsai.storage.schema import State

blueprint = Blueprint("overview", __name__)

FAILURES_SHOWN = 5
OUTCOME_TONES = {
    "main": State.ANALYZED,
    "refused": State.NOT_ANALYZED,
    "bad": State.FAILED,
    "quiet": State.SKIPPED,
}
QUANTILE_TONES = {"main": 0.5, "quiet": 0.95}


@blueprint.get("/")
@readers
def show() -> str:
    snapshot = take_snapshot(node.settings, node.store, node.parts())
    with node.store.db.read() as db:
        day, hours = tallies.last_day(db)
        failures = search.find(db, search.Query(state=State.FAILED)).images[:FAILURES_SHOWN]
    throughput = {tone: [hour.outcomes[state] for hour in hours] for tone, state in OUTCOME_TONES.items()}
    latency = {tone: [hour.latency(share) for hour in hours] for tone, share in QUANTILE_TONES.items()}
    return render_template(
        "overview.html",
        settings=node.settings,
        snapshot=snapshot,
        day=day,
        hours=hours,
        failures=failures,
        drifting=[device for device in node.drift.devices() if device.drift.alerts],
        seconds_since=seconds_since,
        throughput=charts.columns(throughput, stacked=True, least=4),
        latency=charts.columns(latency),
    )


def _configured() -> str:
    return chosen("name", {name: name for name in node.settings.destinations})


@blueprint.post("/destinations/echo")
def echo() -> ResponseReturnValue:
    name, fault = _configured(), None
    try:
        flash(f"{name}: {echo_peer(node.settings.destinations[name], node.settings.ae_title)}")
    except PacsaiError as error:
        fault = str(error)
        flash(f"{name}: {fault}", "error")
    with node.store.db.write() as db:
        outbox.record_contact(db, name, fault)
    record_now("echoed a destination", name)
    return go_back()


@blueprint.post("/destinations/pause")
def pause() -> ResponseReturnValue:
    outbox.pause(node.store, name := _configured())
    record_now("paused a destination", name)
    flash(f"{name} is paused. Its results are kept until you resume it.")
    return go_back()


@blueprint.post("/destinations/resume")
def resume() -> ResponseReturnValue:
    outbox.resume(node.store, name := _configured())
    record_now("resumed a destination", name)
    return go_back()


@blueprint.post("/destinations/resend")
def resend() -> ResponseReturnValue:
    count = outbox.resend(node.store, destination=(name := _configured()), only_failed=True)
    record_now("resent refused results", f"{name}: {count}")
    flash(f"{counted(count, 'result')} will be sent to {name} again.")
    return go_back()


@blueprint.post("/destinations/discard")
def discard() -> ResponseReturnValue:
    name = request.form["name"]
    if name in node.settings.destinations:
        raise PacsaiError(f"{name} is still in the settings, so its results are kept for it.")
    count = outbox.discard(node.store, name)
    record_now("discarded undelivered results", f"{name}: {count}")
    flash(f"{counted(count, 'result')} will not be sent.")
    return go_back()
