"""Searches run on both databases, since their text matching differs."""

import secrets

import pytest
from pydicom import Dataset, uid

from pacsai.storage.audit import AuditEntry
from pacsai.storage.base import now
from pacsai.storage.schema import Image, Result
from tests.images import chest, dose_report, encode
from tests.inbound.doors import Doors, stow_body

STUDIES = {
    "2.25.1": ("Müller^Jörg", "P_1", "20240131", "081530", "A100"),
    "2.25.2": ("Yamada^Tarou=山田^太郎", "P%2", "20240201", "2359", "A200"),
    "2.25.3": ("Miller^Ann", "PX1", None, None, None),
}


def image_in(study, series, instance, **changes):
    keywords = ("PatientName", "PatientID", "StudyDate", "StudyTime", "AccessionNumber")
    uids = {"StudyInstanceUID": study, "SeriesInstanceUID": series, "SOPInstanceUID": instance}
    attributes = dict(zip(keywords, STUDIES[study], strict=True)) | uids | changes
    return chest(224, SpecificCharacterSet="ISO_IR 192", **attributes)


def add_result(session, image_id, instance, run=1):
    uids = {"series_instance_uid": f"{instance}.0", "sop_instance_uid": instance}
    session.add(Result(image_id=image_id, run=run, kind="seg", file="seg.dcm", modality="SEG", **uids))


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def filled(request, tmp_path_factory):
    database = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with Doors(tmp_path_factory.mktemp("qido"), database=database) as doors:
        web = doors.open_http()
        misnamed = image_in("2.25.3", "2.25.31", "2.25.311", PatientName="Wrong^Patient")
        routed_back = image_in("2.25.1", "2.25.901.0", "2.25.901", Manufacturer="pacsai")
        first = image_in("2.25.1", "2.25.11", "2.25.111", InstanceNumber=1)
        objects = [
            misnamed,
            dose_report(StudyInstanceUID="2.25.1", SeriesInstanceUID="2.25.12", SOPInstanceUID="2.25.121"),
            first,
            image_in("2.25.1", "2.25.11", "2.25.112", InstanceNumber=2),
            routed_back,
            image_in("2.25.2", "2.25.21", "2.25.211", Modality="DX"),
            image_in("2.25.3", "2.25.31", "2.25.311"),
        ]
        assert web.post(stow_body(*map(encode, objects))).status_code == 200
        ids = [row.id for row in doors.rows()]
        with doors.store.db.write() as session:
            add_result(session, ids[2], "2.25.901")
            add_result(session, ids[2], "2.25.902", run=0)
            add_result(session, ids[0], "2.25.903")
            uids = {"study_instance_uid": "2.25.4", "series_instance_uid": "1", "sop_instance_uid": "1"}
            session.add(Image(folder=secrets.token_hex(), fingerprint="", purged_at=now(), **uids))
        yield doors, web


@pytest.fixture
def web(filled):
    return filled[1]


def found(records, keyword):
    return [Dataset.from_json(record)[keyword].value for record in records]


def test_studies_come_newest_first_with_their_counts(web):
    studies = [Dataset.from_json(each) for each in web.client.search_for_studies()]
    assert [each.StudyInstanceUID for each in studies] == ["2.25.3", "2.25.2", "2.25.1"]
    assert [each.PatientName for each in studies] == [STUDIES[each.StudyInstanceUID][0] for each in studies]
    oldest = studies[-1]
    assert oldest.ModalitiesInStudy == ["CR", "SEG", "SR"]
    assert (oldest.NumberOfStudyRelatedSeries, oldest.NumberOfStudyRelatedInstances) == (3, 4)
    assert oldest.RetrieveURL == f"{web.url}/studies/2.25.1"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"PatientName": "MÜLLER^JÖRG"}, [1]),
        ({"PatientName": "m?ller*"}, [3, 1]),
        ({"PatientName": "*山田*"}, [2]),
        ({"PatientName": "jörg", "fuzzymatching": "true"}, [1]),
        ({"PatientName": "Müller"}, []),
        ({"PatientName": "Wrong*"}, []),
        ({"PatientName": "*", "PatientID": ""}, [3, 2, 1]),
        ({"00100020": "P_1"}, [1]),
        ({"PatientID": "P_*"}, [1]),
        ({"PatientID": "P%*"}, [2]),
        ({"PatientID": "' OR ''='"}, []),
        ({"AccessionNumber": "A?00", "PatientID": "P_1"}, [1]),
        ({"StudyDate": "20240131"}, [1]),
        ({"StudyDate": "20240201-"}, [2]),
        ({"StudyDate": "-20240201"}, [2, 1]),
        ({"StudyTime": "08-0815"}, [1]),
        ({"StudyTime": "235900-"}, [2]),
        ({"StudyInstanceUID": "2.25.1,2.25.3"}, [3, 1]),
        ({"ModalitiesInStudy": "SEG"}, [1]),
        ({"ModalitiesInStudy": "SR,DX"}, [2, 1]),
        ({"SOPInstanceUID": "2.25.111"}, [1]),
        ({"limit": 1, "offset": 1}, [2]),
    ],
    ids=str,
)
def test_matching(web, query, expected):
    assert found(web.get("/studies", **query).json(), "StudyInstanceUID") == [f"2.25.{n}" for n in expected]


def test_series_and_instances_include_current_results_once(web):
    series = web.client.search_for_series("2.25.1")
    assert found(series, "SeriesInstanceUID") == ["2.25.11", "2.25.901.0", "2.25.12"]
    assert found(series, "NumberOfSeriesRelatedInstances") == [2, 1, 1]
    assert found(web.client.search_for_series(search_filters={"Modality": "SEG"}), "Modality") == ["SEG"]
    everything = web.client.search_for_instances(limit=2, get_remaining=True)
    assert found(everything, "SOPInstanceUID") == [f"2.25.{n}" for n in (311, 211, 112, 901, 111, 121)]
    (second,) = web.client.search_for_instances("2.25.1", "2.25.11", search_filters={"InstanceNumber": 2})
    assert found([second], "SOPClassUID") == [uid.ComputedRadiographyImageStorage]


def test_an_attribute_outside_the_index_can_be_asked_for(web):
    assert found(web.client.search_for_series("2.25.2", fields=["ViewPosition"]), "ViewPosition") == ["PA"]


def test_a_full_page_says_that_there_is_more(web):
    assert "additional results" in web.get("/studies", limit=2).headers["Warning"]
    assert "Warning" not in web.get("/studies", limit=3).headers


@pytest.mark.parametrize(
    "query",
    [
        {"StudyDate": "2024-01-31"},
        {"PatientNmae": "x"},
        {"PatientWeight": "70"},
        {"PatientID": "a\0b"},
        {"PatientID": "x" * 300},
        {"SeriesNumber": "one"},
        {"limit": "-1"},
        {"offset": "9" * 18},
    ],
    ids=lambda query: str(query)[:30],
)
def test_a_bad_query_is_explained(web, query):
    response = web.get("/studies", **query)
    assert response.status_code == 400
    assert next(iter(query)) in response.text


def test_a_search_is_audited_without_what_was_sought(filled):
    doors, web = filled
    web.get("/studies", PatientID="P_1")
    entry = doors.rows(table=AuditEntry)[-1]
    assert (entry.actor, entry.action, entry.address) == ("token:tester", "searched by DICOMweb", "127.0.0.1")
    assert "P_1" not in entry.detail
