"""The node's two ports in this process, with no worker behind them."""

import subprocess
from contextlib import ExitStack, contextmanager

import requests
from dicomweb_client import DICOMwebClient
from pynetdicom import build_context
from sqlalchemy import select

from pacsai.config.settings import Settings
from pacsai.dashboard.app import create_app
from pacsai.dashboard.server import HttpServer
from pacsai.intake import Intake
from pacsai.network.dicomweb.blueprint import Dicomweb
from pacsai.network.dimse import Entity
from pacsai.network.listener import Listener
from pacsai.storage import tokens
from pacsai.storage.schema import Image
from pacsai.storage.store import Store
from tests.peers import HOST, program

BOUNDARY = "a-boundary"
STOW_TYPE = f'multipart/related; type="application/dicom"; boundary={BOUNDARY}'


def stow_body(*files):
    opening = f"--{BOUNDARY}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return b"".join(opening + file + b"\r\n" for file in files) + f"--{BOUNDARY}--".encode()


def dcmtk(name, port, *arguments, flags=()):
    command = [program(name), *map(str, flags), HOST, str(port), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)


class WebUser:
    def __init__(self, root, store, name="tester", access=tokens.Access.FULL):
        self.url = f"{root}/dicom-web"
        with store.db.write() as session:
            self.token = tokens.create(session, name, access)
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.client = DICOMwebClient(self.url, headers=self.headers)
        self.client.set_http_retry_params(retry=False)

    def get(self, path, accept="*/*", **params):
        return requests.get(self.url + path, params, headers=self.headers | {"Accept": accept}, timeout=120)

    def post(self, body, path="/studies", content_type=STOW_TYPE):
        headers = self.headers | {"Content-Type": content_type}
        return requests.post(self.url + path, body, headers=headers, timeout=120)


class Doors:
    def __init__(self, directory, on_commitment_report=None, **settings):
        self.settings = Settings(data_dir=directory / "data", port=0, http_port=0, **settings)
        self._on_commitment_report = on_commitment_report

    def __enter__(self):
        with ExitStack() as stack:
            self.store = stack.enter_context(Store.open(self.settings))
            self.intake = Intake(self.store, self.settings)
            self.listener = Listener(self.settings, self.intake, self._on_commitment_report)
            self.listener.start()
            stack.callback(self.listener.stop)
            self.port = self.listener.port
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def open_http(self):
        self.dicomweb = Dicomweb(self.settings, self.store, self.intake)
        self._stack.callback(self.dicomweb.close)
        self.app = create_app(self.settings, self.store, self.intake, dicomweb=self.dicomweb.blueprint)
        server = HttpServer(self.app, self.settings)
        server.start()
        self._stack.callback(server.stop)
        self.url = server.url
        return WebUser(self.url, self.store)

    def rows(self, *where, table=Image):
        with self.store.db.read() as session:
            return session.scalars(select(table).where(*where).order_by(table.id)).all()

    def row(self, dataset):
        (row,) = self.rows(Image.sop_instance_uid == dataset.SOPInstanceUID)
        return row

    def partial_files(self):
        return [path for path in self.store.spool.incoming.iterdir() if path.name != "lock"]

    @contextmanager
    def association(self, *contexts, caller="TESTER", called="PACSAI", **options):
        association = Entity(caller, 120).connect(HOST, self.port, called, contexts, **options)
        try:
            yield association
        finally:
            association.release()

    def send(self, dataset, **options):
        context = build_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        with self.association(context) as association:
            return association.send_c_store(dataset, **options)
