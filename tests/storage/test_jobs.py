import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from pacsai.storage import jobs
from pacsai.storage.bells import Topic
from pacsai.storage.schema import Delivery, Priority, Result, State
from pacsai.storage.store import Store
from tests.storage.helpers import add_rows, claim, finish, rows, send

ROUTE = {"pacs": ["sr"]}


def test_live_images_go_first_and_in_order(any_store):
    add_rows(any_store, 2, priority=Priority.BACKFILL)
    add_rows(any_store, 2)
    assert [claim(any_store)[0].id for _ in range(4)] == [3, 4, 1, 2]
    assert claim(any_store) == []


def test_no_job_is_claimed_twice(any_store):
    add_rows(any_store, 60)

    def work(name):
        return [image.id for batch in iter(lambda: claim(any_store, name, 3), []) for image in batch]

    with ThreadPoolExecutor(4) as pool:
        claimed = [each for ids in pool.map(work, "abcd") for each in ids]
    assert sorted(claimed) == list(range(1, 61))


@pytest.mark.parametrize("late_worker_first", [True, False])
def test_a_worker_given_up_for_lost_cannot_add_a_second_set_of_results(any_store, late_worker_first):
    add_rows(any_store, 1, route=ROUTE)
    (late,) = claim(any_store, "late")
    assert jobs.release(any_store, "late") == 1
    (current,) = claim(any_store, "current")
    order = [late, current] if late_worker_first else [current, late]
    assert [finish(any_store, image) for image in order] == [image is current for image in order]
    assert not finish(any_store, current)
    assert len(rows(any_store, Result)) == len(rows(any_store, Delivery)) == 1


def test_a_crash_in_a_batch_blames_no_image_and_each_is_then_tried_alone(any_store):
    add_rows(any_store, 4)
    assert len(claim(any_store, limit=2)) == 2
    jobs.release(any_store, "worker", crashed=True)
    assert [image.id for image in claim(any_store, limit=4)] == [1]
    jobs.release(any_store, "worker", crashed=True)
    assert [image.crashes for image in rows(any_store)] == [1, 0, 0, 0]
    assert [[image.id for image in claim(any_store, limit=4)] for _ in range(3)] == [[1], [2], [3, 4]]


def test_reanalysis_keeps_earlier_results_and_retry_takes_only_failures(any_store):
    add_rows(any_store, 3, route=ROUTE)
    finish(any_store, claim(any_store)[0])
    finish(any_store, claim(any_store)[0], State.FAILED)
    assert jobs.retry(any_store, [1, 2, 3]) == 1
    assert jobs.reanalyse(any_store, [1, 2, 3]) == 1
    assert [image.id for image in claim(any_store)] == [3]
    finish(any_store, claim(any_store)[0])
    assert [(result.image_id, result.run) for result in rows(any_store, Result)] == [(1, 1), (2, 1), (1, 2)]
    assert len(rows(any_store, Delivery)) == 3


def test_a_bell_reaches_another_connection_and_only_its_topic(any_store, any_settings):
    rung = {topic: threading.Event() for topic in Topic}
    with Store.open(any_settings) as other:
        for topic in Topic:
            other.bells.on(topic, rung[topic].set)
        if not other.db.is_sqlite:
            # Connecting rings every bell, for whatever was missed.
            assert all(event.wait(60) for event in rung.values())
            for each in rung.values():
                each.clear()
        any_store.bells.ring(Topic.JOBS)
        assert rung[Topic.JOBS].wait(60)
    assert not rung[Topic.DELIVERIES].is_set()
    any_store.bells.ring(Topic.JOBS)


def test_a_backlog_makes_neither_intake_nor_a_claim_do_more_work(store, settings, intake):
    """Counts SQLite's own instructions, which a busy machine does not change."""
    steps = []
    event.listen(
        store.db.engine, "checkout", lambda db, *_: db.set_progress_handler(lambda: steps.append(1), 1)
    )

    def work():
        steps.clear()
        send(intake)
        assert finish(store, claim(store)[0])
        return len(steps)

    work()
    empty = work()
    with Store.open(settings) as uncounted:
        add_rows(uncounted, 10_000, priority=Priority.BACKFILL)
    assert work() < 1.2 * empty
