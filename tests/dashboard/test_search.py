from datetime import date

import pytest

from pacsai.findings import Call, Label
from pacsai.storage import search
from pacsai.storage.schema import Delivery, State
from pacsai.storage.search import Query
from tests.dashboard.archive import add_image

NAMES = ["müller anna", "smith john", "smithson zoe", "100% sure"]


def everything(store, query):
    found, cursor = [], None
    while True:
        with store.db.read() as session:
            page = search.find(session, query, cursor)
        found += [image.id for image in page.images]
        if (cursor := page.cursor) is None:
            return found


@pytest.mark.parametrize(("page", "reach"), [(50, 5000), (2, 5)])
def test_paging_finds_each_match_once_and_in_order(any_store, monkeypatch, page, reach):
    monkeypatch.setattr(search, "PAGE", page)
    monkeypatch.setattr(search, "REACH", reach)
    ids = range(1, 41)
    for n in ids:
        add_image(
            any_store,
            name_key=NAMES[n % 4],
            patient_id=f"P{n % 5}",
            accession=f"A{n}",
            study_date=f"2026010{n % 3 + 1}",
            device=f"room{n % 2}",
            **({"state": "failed"} if n % 7 == 0 else {}),
        )
    with any_store.db.write() as session:
        session.add_all(
            Delivery(image_id=n, destination="pacs", kind="sr", state="failed") for n in (3, 3, 9)
        )
    newest, present = ids[::-1], (Label.PNEUMONIA, Call.PRESENT)
    smiths = [n for n in ids if n % 4 == 1] + [n for n in ids if n % 4 == 2]
    for query, expected in {
        Query(): list(newest),
        Query("a17"): [17],
        Query("P3"): [n for n in newest if n % 5 == 3],
        Query("SMITH"): smiths,
        Query("Smith, J"): [n for n in ids if n % 4 == 1],
        Query("MÜLLER^A"): [n for n in ids if n % 4 == 0],
        Query("%"): [],
        Query("smith", state=State.FAILED): [21, 14],
        Query(state=State.FAILED): [35, 28, 21, 14, 7],
        Query(state=State.FAILED, finding=present): [],
        Query(undelivered=True): [9, 3],
        Query(device="room1", finding=present): [n for n in newest if n % 2 and n % 7],
        Query(first_day=date(2026, 1, 2)): [n for day in (2, 1) for n in newest if n % 3 == day],
        Query(last_day=date(2026, 1, 1), device="room0"): [36, 30, 24, 18, 12, 6],
    }.items():
        assert everything(any_store, query) == expected, query
