"""What only a node with a worker can show: outcomes of real files, and results in a viewer."""

import io

import PIL.Image
import pydicom
import pytest
from pydicom import Dataset, uid

from pacsai.storage.schema import Image, State
from tests.images import SHARED_DICOM, chest, needs_shared_data
from tests.inbound.doors import WebUser, dcmtk
from tests.node import running_node


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node")) as node:
        yield node


def test_a_viewer_can_show_an_image_and_its_results(node):
    web, image = WebUser(node.url, node.store), chest(PatientID="VIEWED")
    web.client.store_instances([image])
    node.wait_until_settled(node.count(Image))
    (study,) = map(Dataset.from_json, web.client.search_for_studies(search_filters={"PatientID": "VIEWED"}))
    assert study.NumberOfStudyRelatedInstances == 5
    objects = web.client.retrieve_study(study.StudyInstanceUID)
    assert len(objects) == len(web.client.retrieve_study_metadata(study.StudyInstanceUID)) == 5
    assert {uid.ComprehensiveSRStorage, uid.SegmentationStorage} <= {each.SOPClassUID for each in objects}
    for each in (each for each in objects if "PixelData" in each):
        uids = (each.StudyInstanceUID, each.SeriesInstanceUID, each.SOPInstanceUID)
        shown = PIL.Image.open(io.BytesIO(web.client.retrieve_instance_rendered(*uids)))
        assert shown.size == (each.Columns, each.Rows)
        assert each.PixelData.startswith(web.client.retrieve_instance_frames(*uids, [1])[0][:-1])


def allowed_outcomes(name):
    if name == "chest-nih-tagged-ct" or not name.startswith("chest"):
        return {State.SKIPPED, State.NOT_ANALYZED}
    if name in ("chest-nih-tagged-ribcage", "chest-nih-falsely-monochrome1"):
        return {State.ANALYZED, State.SKIPPED, State.NOT_ANALYZED}
    return {State.ANALYZED}


@needs_shared_data
def test_each_vendor_file_gets_its_outcome_through_c_store(node):
    before, files = node.count(Image), sorted(SHARED_DICOM.iterdir())
    for number, file in enumerate(files):
        sent = dcmtk("dcmsend", node.port, file, flags=["-aet", f"FILE{number}", "--read-file", "-dn"])
        assert sent.returncode == 0, (file.name, sent.stderr)
    rows = {row.caller: row for row in node.wait_until_settled(before + 1, timeout=600)}
    for number, file in enumerate(files):
        row = rows[f"FILE{number}"]
        assert row.state in allowed_outcomes(file.stem), (file.name, row.reason)
        assert row.state is State.ANALYZED or row.reason
        assert row.patient_id == pydicom.dcmread(file, force=True).get("PatientID", "")
        if file.stem == "chest-nih-falsely-monochrome1" and row.state is State.ANALYZED:
            assert row.reading["corrections"]
