from datetime import timedelta

import pytest
from pynetdicom import build_context, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from pacsai.config.destinations import Destination
from pacsai.network.listener import Listener
from pacsai.storage import commitments, outbox
from pacsai.storage.leases import Lease
from pacsai.storage.schema import DeliveryState
from tests.outbound.outcomes import deliveries, finish, status, wait_for_deliveries
from tests.peers import wait_until

ARCHIVE = {"pacs": Destination(address="PACS@127.0.0.1:1", commitment=True)}


def pretend_sent(store):
    lease = Lease(store.db, "pacs", 8)
    lease.settle([claim.id for claim in lease.claims], DeliveryState.COMMITTING, [], None)
    return [claim.sop_instance_uid for claim in lease.claims]


def test_orthanc_commits_and_is_sent_again_what_it_lacks(
    settings, store, intake, orthanc, deliver, monkeypatch
):
    monkeypatch.setattr(commitments, "RESEND_AFTER", timedelta())
    pacs = {"pacs": Destination(address=orthanc.address, commitment=True)}
    finish(store, pacs, kinds=["sr"])
    pretend_sent(store)
    outbox.pause(store, "pacs")
    listener = Listener(settings, intake, deliver(store, **pacs).on_commitment_report)
    listener.start()
    try:
        orthanc.know("pacsai", "PACSAI", listener.port)
        finish(store, pacs)
        outbox.resume(store, "pacs")
        done = wait_for_deliveries(store, 5)
    finally:
        listener.stop()
    assert all(each.committed_at for each in done)
    assert [each.attempts for each in done] == [2, 1, 1, 1, 1]
    assert len(orthanc.instances()) == 5


def test_a_report_may_come_on_the_association_that_asked(store, receiver, deliver):
    def confirm_all(event):
        report = (event.action_information, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
        waiting.append(lambda: event.assoc.send_n_event_report(*report))
        return 0x0000, None

    waiting = []
    (server,) = receiver.ae._servers
    server.contexts.append(build_context(StorageCommitmentPushModel))
    server.bind(evt.EVT_N_ACTION, confirm_all)
    pacs = {"pacs": Destination(address=receiver.address, commitment=True, idle_seconds=3600)}
    finish(store, pacs)
    deliver(store, **pacs)
    assert wait_until(lambda: waiting)[0]()[0].Status == 0x0000
    assert all(each.committed_at for each in wait_for_deliveries(store, 4))
    finish(store, pacs)
    assert len(receiver.wait_for(8)) == 8 and receiver.associations == 1


def test_a_destination_that_offers_no_commitment_still_gets_results(store, receiver, deliver):
    pacs = {"pacs": Destination(address=receiver.address, commitment=True)}
    finish(store, pacs)
    deliver(store, **pacs)
    assert [each.committed_at for each in wait_for_deliveries(store, 4)] == [None] * 4


def test_only_the_report_for_our_transaction_counts(any_store):
    finish(any_store, ARCHIVE)
    uids = pretend_sent(any_store)
    assert len(commitments.begin(any_store.db, "pacs", "2.25.1")) == 4
    commitments.report(any_store.db, "2.25.2", uids, {})
    assert status(any_store, "pacs").committing == 4

    commitments.report(any_store.db, "2.25.1", uids[:2], {uids[2]: 0x0112})
    assert [each.state for each in deliveries(any_store)] == [
        "delivered",
        "delivered",
        "pending",
        "committing",
    ]


@pytest.mark.parametrize("reached", [True, False])
def test_silence_ends_in_a_visible_failure_but_an_outage_does_not(store, monkeypatch, reached):
    monkeypatch.setattr(commitments, "PATIENCE", [timedelta()] * 2)
    finish(store, ARCHIVE, kinds=["sr"])
    pretend_sent(store)
    for number in range(3):
        commitments.begin(store.db, "pacs", f"2.25.{number}")
        if not reached:
            commitments.withdraw(store.db, f"2.25.{number}")
    (delivery,) = deliveries(store)
    assert (delivery.state, delivery.error) == (
        ("failed", commitments.NO_REPORT) if reached else ("committing", None)
    )


def test_turning_commitment_off_leaves_nothing_waiting(store, deliver):
    finish(store, ARCHIVE)
    pretend_sent(store)
    deliver(store, pacs=Destination(address=ARCHIVE["pacs"].address))
    wait_for_deliveries(store, 4)
