"""Remakes docs/dashboard.png from a real node and the pydicom-data chest: python -m tests.dashboard.screenshot"""

import io
import tempfile
from pathlib import Path

import pydicom
from PIL import Image
from pynetdicom import AE

from tests.dashboard.visitors import add_user, chromium, sign_in
from tests.images import SAMPLES
from tests.node import running_node
from tests.peers import Receiver

TARGET = Path(__file__).parents[2] / "docs" / "dashboard.png"


def send(port, dataset):
    sender = AE("PACS")
    sender.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
    association = sender.associate("127.0.0.1", port, ae_title="PACSAI")
    assert association.send_c_store(dataset).Status == 0
    association.release()


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        Receiver("PACS") as pacs,
        running_node(directory, "--send-to", pacs.address) as node,
    ):
        node.wait_for_workers()
        send(node.port, pydicom.dcmread(SAMPLES / "RG1_UNCR.dcm"))
        [image] = node.wait_until_settled()
        add_user(node.store, "admin")
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 960})
            sign_in(page, node.url, "admin")
            page.goto(f"{node.url}/images/{image.id}")
            page.locator("#lungs").wait_for()
            page.wait_for_load_state("networkidle")
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.save(TARGET, optimize=True)
    print(f"{TARGET}: {TARGET.stat().st_size // 1024} kB")


if __name__ == "__main__":
    main()
