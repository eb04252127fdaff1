import threading
from collections import Counter
from datetime import timedelta

import pytest
from pydicom.uid import ImplicitVRLittleEndian, SecondaryCaptureImageStorage
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from pacsai.config.destinations import Destination
from pacsai.network import lane
from pacsai.storage import leases, outbox
from pacsai.storage.base import now
from pacsai.storage.leases import Lease, Setback
from pacsai.storage.schema import DeliveryState, Image, Priority
from pacsai.storage.store import Store
from tests.outbound.outcomes import FOUR, deliveries, finish, status, wait_for_deliveries
from tests.peers import Receiver, free_port, wait_until


def kinds(receiver):
    return [dataset.SeriesDescription for dataset in receiver.received]


def test_the_bell_sends_the_stored_bytes_over_one_association(any_store, receiver, deliver, monkeypatch):
    monkeypatch.setattr(lane, "LOOK_AGAIN_SECONDS", 3600)
    pacs = {"pacs": Destination(address=receiver.address, idle_seconds=3600)}
    deliver(any_store, **pacs)
    image = finish(any_store, pacs)
    wait_for_deliveries(any_store, 4)
    finish(any_store, pacs)
    wait_for_deliveries(any_store, 8)

    assert kinds(receiver) == [*FOUR, *FOUR]
    assert receiver.associations == 1
    for kind, sent in zip(FOUR, receiver.raw, strict=False):
        assert any_store.spool.file(image.folder, f"{kind}.dcm").read_bytes().endswith(sent)
    assert status(any_store, "pacs").last_contact


def test_an_idle_association_is_released(store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address, idle_seconds=0.05)}
    finish(store, pacs)
    deliver(store, **pacs)
    receiver.wait_for(4)
    wait_until(lambda: not receiver.ae.active_associations)


def test_each_destination_gets_its_own_kinds_from_its_own_callers(store):
    destinations = {
        "north": Destination(address="N@pacs:104", callers=["NORTH"], kinds=["heatmap"]),
        "south": Destination(address="S@pacs:104", callers=["SOUTH"]),
        "archive": Destination(address="A@pacs:104", kinds=["sr", "seg"]),
        "ris": Destination(address="ris:2575", protocol="hl7"),
    }

    def planned(**options):
        image = finish(store, destinations, caller="NORTH", **options)
        return {(each.destination, each.kind) for each in deliveries(store, image_id=image.id)}

    objects = {("north", "heatmap"), ("archive", "sr"), ("archive", "seg")}
    assert planned() == objects | {("ris", "message")}
    assert planned(kinds=["sr", "notice"]) == {("north", "notice"), ("archive", "sr"), ("ris", "message")}


def test_an_outage_loses_nothing_and_holds_up_no_other_destination(any_store, receiver, deliver):
    away = Receiver()
    both = {"away": Destination(address=away.address), "here": Destination(address=receiver.address)}
    finish(any_store, both)
    deliver(any_store, **both)
    receiver.wait_for(4)
    assert "refused" in wait_until(lambda: status(any_store, "away").error)
    assert status(any_store, "away").backlog == 4
    assert [each.attempts for each in deliveries(any_store, destination="away")] == [0] * 4

    with away:
        wait_for_deliveries(any_store, 8)
    assert away.raw == receiver.raw
    assert status(any_store, "away").error is None


def test_a_refused_object_fails_alone_and_is_resent_unchanged(any_store, receiver, deliver):
    offered = []
    receiver.status = lambda ds: offered.append(ds) or (0xC000 if ds.SeriesDescription == "seg" else 0xB000)
    pacs = {"pacs": Destination(address=receiver.address)}
    image = finish(any_store, pacs)
    deliver(any_store, **pacs)
    (failed,) = wait_for_deliveries(any_store, 1, "failed")
    assert "C000" in failed.error
    assert kinds(receiver) == ["sr", "lungs", "heatmap"]
    assert status(any_store, "pacs").failed == 1

    receiver.status = lambda ds: 0
    assert outbox.resend(any_store, [image.id], only_failed=True) == 1
    wait_for_deliveries(any_store, 4)
    assert receiver.received[3] == offered[1]
    assert outbox.resend(any_store, [image.id], "pacs") == 4
    receiver.wait_for(8)
    assert sorted(receiver.raw[:4]) == sorted(receiver.raw[4:])


def test_a_full_pacs_is_tried_until_it_has_room(store, receiver, deliver):
    receiver.status = lambda ds: 0xA700
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(store, pacs, kinds=["sr"])
    deliver(store, **pacs)
    wait_until(lambda: deliveries(store)[0].attempts > 5)
    assert "A700" in status(store, "pacs").error
    receiver.status = lambda ds: 0
    wait_for_deliveries(store, 1)


def test_an_object_that_breaks_the_association_holds_up_no_other(store, receiver, deliver):
    def abort_on_report(dataset):
        if dataset.SeriesDescription != "sr":
            return 0
        threading.current_thread().abort(block=False)
        return 0xC000

    receiver.status = abort_on_report
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(store, pacs)
    deliver(store, **pacs)
    wait_for_deliveries(store, 3)
    assert "association ended" in deliveries(store, kind="sr")[0].error
    receiver.status = lambda ds: 0
    wait_for_deliveries(store, 4)
    assert Counter(kinds(receiver)) == Counter(FOUR)


def test_an_old_pacs_gets_what_it_can_take(store, deliver):
    with Receiver(sop_classes=[SecondaryCaptureImageStorage], syntaxes=[ImplicitVRLittleEndian]) as old:
        pacs = {"pacs": Destination(address=old.address)}
        finish(store, pacs)
        deliver(store, **pacs)
        failed = wait_for_deliveries(store, 2, "failed")
    assert kinds(old) == ["lungs", "heatmap"]
    assert "does not accept Segmentation Storage" in failed[1].error


def test_a_missing_file_fails_alone(store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address)}
    store.spool.file(finish(store, pacs).folder, "sr.dcm").unlink()
    deliver(store, **pacs)
    wait_for_deliveries(store, 3)
    assert "missing" in deliveries(store, state="failed")[0].error


def test_a_paused_destination_keeps_its_backlog_and_live_results_go_first(any_store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address)}
    outbox.pause(any_store, "pacs")
    finish(any_store, pacs, kinds=["seg"], priority=Priority.BACKFILL)
    finish(any_store, pacs, kinds=["sr"])
    assert not Lease(any_store.db, "pacs", 8).claims
    assert status(any_store, "pacs").paused

    deliver(any_store, **pacs)
    outbox.resume(any_store, "pacs")
    receiver.wait_for(2)
    assert kinds(receiver) == ["sr", "seg"]


def test_shadow_mode_holds_back_even_an_earlier_backlog(store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(store, pacs)
    courier = deliver(store, shadow=True, **pacs)
    assert courier.alive
    assert "pacs" not in [thread.name for thread in threading.enumerate()]


def test_several_hosts_never_send_one_twice(any_settings, any_store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address, connections=2)}
    with Store.open(any_settings) as other_host:
        deliver(any_store, **pacs)
        other = deliver(other_host, **pacs)
        for _ in range(10):
            finish(any_store, pacs)
        wait_for_deliveries(any_store, 40)
        other.stop()
    assert len(receiver.received) == len({dataset.SOPInstanceUID for dataset in receiver.received}) == 40


def test_a_dead_senders_lease_runs_out_and_it_cannot_spoil_the_outcome(
    any_store, receiver, deliver, monkeypatch
):
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(any_store, pacs)
    with monkeypatch.context() as patch:
        patch.setattr(leases, "LEASE", timedelta(milliseconds=200))
        dead = Lease(any_store.db, "pacs", 8)
    deliver(any_store, **pacs)
    wait_for_deliveries(any_store, 4)

    dead.renew()
    assert not dead.held
    dead.settle([], DeliveryState.DELIVERED, [Setback(dead.claims[0], "late", None)], None)
    assert len(deliveries(any_store, state="delivered")) == 4


def test_a_slow_send_keeps_its_lease(store, receiver, deliver, monkeypatch):
    monkeypatch.setattr(leases, "LEASE", timedelta(seconds=1))
    arrived, may_answer = threading.Event(), threading.Event()
    receiver.status = lambda ds: arrived.set() or int(not may_answer.wait(120))
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(store, pacs, kinds=["sr"])
    deliver(store, **pacs)
    assert arrived.wait(120)
    (first,) = deliveries(store)
    wait_until(lambda: deliveries(store, holder=first.holder)[0].due_at > first.due_at)
    may_answer.set()
    wait_for_deliveries(store, 1)


def test_what_was_sent_while_the_database_was_away_is_not_sent_again(store, receiver, deliver, monkeypatch):
    monkeypatch.setattr(lane, "DATABASE_RETRY_SECONDS", 0.01)
    faults, write = [], store.db.write

    def failing_write(**options):
        if faults:
            raise faults.pop()
        return write(**options)

    monkeypatch.setattr(store.db, "write", failing_write)
    receiver.status = lambda ds: faults.extend([OperationalError("", (), OSError())] * 3) or 0
    pacs = {"pacs": Destination(address=receiver.address)}
    finish(store, pacs, kinds=["sr"])
    assert deliver(store, **pacs).alive
    wait_for_deliveries(store, 1)
    assert kinds(receiver) == ["sr"]


@pytest.mark.parametrize("change", [{"run": 2}, {"purged_at": now()}])
def test_superseded_and_purged_results_are_not_resent(store, receiver, deliver, change):
    pacs = {"pacs": Destination(address=receiver.address)}
    image = finish(store, pacs)
    deliver(store, **pacs)
    wait_for_deliveries(store, 4)
    with store.db.write() as session:
        session.execute(update(Image).values(change))
    assert outbox.resend(store, [image.id]) == 0


def test_a_retired_destination_stays_visible_until_it_is_discarded(store):
    finish(store, {"old": Destination(address=f"OLD@127.0.0.1:{free_port()}")})
    with store.db.read() as session:
        new, old = outbox.statuses(session, ["new"])
    assert (new.configured, new.backlog, old.name, old.configured, old.backlog) == (True, 0, "old", False, 4)
    assert outbox.discard(store, "old") == 4
    assert not deliveries(store)


def test_waits_grow_and_are_bounded(monkeypatch):
    monkeypatch.undo()
    assert [lane.deferral(n).total_seconds() for n in (0, 1, 2, 3, 10**6)] == [0, 1, 3, 7, 300]
    assert [lane.pause_after(seconds) for seconds in (0, 60, 10**7)] == [0.25, 6, 30]
