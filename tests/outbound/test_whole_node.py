"""docs/orthanc.md's set-up, with a worklist beside it."""

from pathlib import Path

import hl7

from pacsai.storage.schema import Delivery, Image
from tests.images import chest, encode
from tests.node import running_node
from tests.outbound.outcomes import Ris
from tests.peers import Orthanc, wait_until

FORWARDING = Path(__file__).parents[2] / "deploy/orthanc/forward-to-pacsai.lua"


def test_orthanc_forwards_and_commits_and_the_worklist_hears_of_each_image(tmp_path):
    with Orthanc(tmp_path / "orthanc", LuaScripts=[str(FORWARDING)]) as orthanc, Ris() as ris:
        config = f"""
            listener.allowed_callers = ["ORTHANC"]
            destinations.orthanc = {{address = "{orthanc.address}", commitment = true}}
            destinations.ris = {{address = "{ris.address}", protocol = "hl7"}}
        """
        with running_node(tmp_path, config=config) as node:
            orthanc.know("pacsai", "PACSAI", node.port)
            orthanc.upload(encode(chest(AccessionNumber="ADULT")))
            orthanc.upload(encode(chest(AccessionNumber="CHILD", PatientAge="007Y", PatientBirthDate=None)))
            node.wait_until_settled(images=2)
            wait_until(lambda: node.count(Delivery, Delivery.committed_at.is_not(None)) == 4 + 2)
            assert len(orthanc.get("/instances")) == 2 + 4 + 2
            assert node.count(Image) == 2

    flags = {sent["OBR.F18"]: sent["OBX1.F5.R1.C1"] for sent in (hl7.parse(raw.decode()) for raw in ris.raw)}
    assert flags["ADULT"] in ("PRIORITY", "NO_FLAG")
    assert flags["CHILD"] == "NOT_ASSESSED"
