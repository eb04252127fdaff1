"""The real node between a small modality and a small PACS.

It reads no configuration file and no variables, so it can reach no real PACS or database.
"""

import socket
import tempfile
import threading
import time
from contextlib import closing
from importlib import resources
from pathlib import Path

from pydicom import dcmread
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, build_context, evt
from rich.console import Console
from rich.table import Table
from sqlalchemy import Select, select

from pacsai import logs
from pacsai.config.destinations import Destination
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.network.dimse import Entity
from pacsai.network.senders.message import Message
from pacsai.node import Node
from pacsai.radiograph.syntaxes import RESULT_CLASSES
from pacsai.storage.schema import UNFINISHED, Delivery, DeliveryState, Image, State, Worker

HOST = "127.0.0.1"
PATIENCE_SECONDS = 300

console = Console(markup=False, highlight=False)


class _Pacs:
    """Keeps whatever it is sent, in one folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.files: list[Path] = []
        self.last_arrival = 0.0
        self._entity = AE("DEMO_PACS")
        for sop_class in set(RESULT_CLASSES.values()):
            self._entity.add_supported_context(sop_class)
        self._entity.maximum_pdu_size = 0
        server = self._entity.start_server(
            (HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, self._keep)]
        )
        assert server
        self.address = f"DEMO_PACS@{HOST}:{server.server_address[1]}"

    def _keep(self, event: evt.Event) -> int:
        path = self.folder / f"{len(self.files) + 1}.dcm"
        path.write_bytes(event.encoded_dataset())
        self.files.append(path)
        self.last_arrival = time.monotonic()
        return 0x0000

    def close(self) -> None:
        self._entity.shutdown()


def demonstrate(port: int | None, http_port: int | None, once: bool) -> None:
    chest = _chest()
    logs.configure("warning")
    console.print("pacsai is research software, not a medical device.\nStarting the node ...")
    with (
        tempfile.TemporaryDirectory(prefix="pacsai-demo-") as scratch,
        closing(_Pacs(Path(scratch, "pacs"))) as pacs,
    ):
        values = {
            "data_dir": Path(scratch, "node"),
            "port": _free_or_any("port") if port is None else port,
            "http_port": _free_or_any("http_port") if http_port is None else http_port,
            "destinations": {"demo": Destination(address=pacs.address)},
            "log_level": "warning",
        }
        node = Node(Settings.model_validate(values))
        node.shutdown.on_signals()

        def show() -> None:
            try:
                _show(node, pacs, chest, once)
            except Exception as error:
                node.shutdown.request(PacsaiError(f"the demonstration failed: {error}"))

        with node:
            # This thread stays free to hear Ctrl-C, or a worker that cannot start.
            threading.Thread(target=show, daemon=True).start()
            node.shutdown.wait()


def _chest() -> Path:
    try:
        return Path(str(resources.files("data_store") / "data" / "RG1_UNCR.dcm"))
    except ModuleNotFoundError:
        raise PacsaiError(
            "the demo's radiograph comes with the `demo` extra. Install it with: pip install pydicom-data"
        ) from None


def _free_or_any(setting: str) -> int:
    usual: int = Settings.model_fields[setting].default
    try:
        socket.create_server((HOST, usual)).close()
    except OSError:
        console.print(f"Port {usual} is taken, so another is used.")
        return 0
    return usual


def _show(node: Node, pacs: _Pacs, chest: Path, once: bool) -> None:
    device = _await(node, select(Worker.device).where(Worker.device.is_not(None)))
    address = f"{node.settings.ae_title}@{HOST}:{node.port}"
    console.print(f"Sending {chest.name} ({chest.stat().st_size / 1e6:.1f} MB) to {address} by C-STORE ...")
    started = time.monotonic()
    _send(chest, node)
    owed = select(Delivery.id).where(Delivery.state == DeliveryState.PENDING).exists()
    image = _await(node, select(Image).where(Image.state.not_in(UNFINISHED), ~owed))
    if image.state is not State.ANALYZED or not pacs.files:
        raise PacsaiError(image.reason or "no result came back")

    console.print(
        f"\n{len(pacs.files)} results came back in {pacs.last_arrival - started:.2f} s, on {device}:"
    )
    table = Table.grid(padding=(0, 2), pad_edge=True)
    for path in pacs.files:
        result = dcmread(path, stop_before_pixels=True)
        table.add_row(path.name, result.SOPClassUID.name, result.SeriesDescription)
    console.print(table)
    conclusion, *details = Message.of(image, image.received_at, "", image.reading, None).lines
    console.print(f"\n{conclusion}", style="bold")
    console.print("\n".join(details), soft_wrap=True)
    if once:
        node.shutdown.request()
        return
    console.print(
        f"\nDashboard  {node.url}\n"
        f"Open this link to choose a password and sign in: {node.invitation()}\n\n"
        f"Send more images to {address}, or upload them in the dashboard. Results are in {pacs.folder}.\n"
        "Ctrl-C stops the node and removes its data.",
        soft_wrap=True,
    )


def _send(chest: Path, node: Node) -> None:
    meta = read_file_meta_info(chest)
    context = build_context(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
    association = Entity("DEMO_XRAY").connect(HOST, node.port, node.settings.ae_title, [context])
    status = association.send_c_store(chest).get("Status")
    association.release()
    if status != 0x0000:
        raise PacsaiError("the node did not take the image. `pacsai check` may say why.")


def _await[T](node: Node, query: Select[T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with node.store.db.read() as session:
            if found := session.scalars(query).first():
                return found
        time.sleep(0.1)
    raise PacsaiError(f"nothing happened for {PATIENCE_SECONDS} s. `pacsai check` may say why.")
