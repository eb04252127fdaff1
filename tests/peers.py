"""Real peers on loopback. Each is a context manager, and keeps its port and data over a restart."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pydicom
import pytest
import requests
import trustme
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification
from werkzeug import Request, Response
from werkzeug.serving import make_server

HOST = "127.0.0.1"
_ports_given = set()


def free_port():
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(condition, what="", timeout=120):
    """Return the condition's first truthy value. The deadline only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Gave up waiting for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def program(name):
    """Find a system program. Not on PATH, where pynetdicom installs scripts under DCMTK's names."""
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    folders = ["/usr/bin", "/usr/sbin", *postgres, "/opt/homebrew/bin", "/usr/local/bin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(name)


class Peer:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Daemon(Peer):
    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = self.directory / "peer.log"
        self.port = free_port()
        self.process = None

    def ready(self):
        return listening(self.port)

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.directory, stdout=log, stderr=log, user=self.user
            )
        wait_until(lambda: self.process.poll() is not None or self.ready(), f"{type(self).__name__} to start")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.kill()

    def kill(self):
        if self.process.poll() is not None:
            return
        # Frozen first, so that it cannot fork a child that would outlive it.
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children(recursive=True)
        for process in [*children, self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(_running, children)), "the children to die")


def _running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Orthanc(Daemon):
    DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")

    def __init__(self, directory, modalities=None, **config):
        super().__init__(directory)
        if not self.DICOMWEB_PLUGIN.exists():
            missing("Orthanc's DICOMweb plugin")
        self.dicom_port = free_port()
        self.address = f"ORTHANC@{HOST}:{self.dicom_port}"
        self.url = f"http://{HOST}:{self.port}"
        self.dicomweb_url = f"{self.url}/dicom-web"
        self.config = {
            "StorageDirectory": "db",
            "IndexDirectory": "db",
            "HttpPort": self.port,
            "DicomPort": self.dicom_port,
            "DicomAet": "ORTHANC",
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "Plugins": [str(self.DICOMWEB_PLUGIN)],
            "DicomWeb": {"Enable": True},
            "DicomModalities": {name: [ae, HOST, port] for name, (ae, port) in (modalities or {}).items()},
        } | config

    def command(self):
        (self.directory / "orthanc.json").write_text(json.dumps(self.config))
        return [program("Orthanc"), "orthanc.json"]

    def ready(self):
        return listening(self.port) and listening(self.dicom_port)

    def request(self, method, path, **options):
        response = requests.request(method, self.url + path, timeout=120, **options)
        assert response.ok, response.text
        return response

    def get(self, path):
        return self.request("GET", path).json()

    def post(self, path, body):
        return self.request("POST", path, json=body).json()

    def know(self, name, ae_title, port):
        self.request("PUT", f"/modalities/{name}", json={"AET": ae_title, "Host": HOST, "Port": port})

    def upload(self, file):
        data = file.read_bytes() if isinstance(file, Path) else file
        return self.request("POST", "/instances", data=data).json()["ID"]

    def instances(self):
        files = (self.request("GET", f"/instances/{name}/file").content for name in self.get("/instances"))
        return [pydicom.dcmread(io.BytesIO(file)) for file in files]

    def clear(self):
        for patient in self.get("/patients"):
            self.request("DELETE", f"/patients/{patient}")


class Redis(Daemon):
    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def command(self):
        return [program("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]


class Postgres(Daemon):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self):
        # It refuses to run as root, and no other user may enter pytest's folders.
        initdb = program("initdb")
        super().__init__(tempfile.mkdtemp(prefix="pacsai-postgres-"))
        if os.geteuid() == 0:
            self.user = "nobody"
            shutil.chown(self.directory, self.user)
        options = ["--username=pacsai", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [initdb, "data", *options], cwd=self.directory, user=self.user, check=True, capture_output=True
        )
        self.url = self._url("postgres")

    def __exit__(self, *_):
        self.stop_signal = signal.SIGQUIT  # No checkpoint, since the data is about to go.
        self.stop()
        shutil.rmtree(self.directory)

    def _url(self, database):
        return f"postgresql+psycopg://pacsai@{HOST}:{self.port}/{database}"

    def _client(self, name, *arguments):
        command = [program(name), "-h", HOST, "-p", str(self.port), "-U", "pacsai", *arguments]
        return subprocess.run(command, capture_output=True)

    def command(self):
        return [program("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]

    def ready(self):
        return listening(self.port) and self._client("pg_isready", "-d", "postgres").returncode == 0

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._client("createdb", name).check_returncode()
        return self._url(name)


class StoreScp(Daemon):
    """DCMTK's receiver."""

    def __init__(self, directory, *flags):
        super().__init__(directory)
        self.flags = list(map(str, flags))
        self.address = f"STORESCP@{HOST}:{self.port}"
        (self.directory / "received").mkdir(exist_ok=True)

    def command(self):
        return [program("storescp"), *self.flags, "--output-directory", "received", str(self.port)]

    def files(self):
        return sorted((self.directory / "received").iterdir())


class Receiver(Peer):
    """A storage SCP in this process that records what it accepts. Replace `status` to refuse objects."""

    def __init__(self, ae_title="RECEIVER", sop_classes=None, syntaxes=ALL_TRANSFER_SYNTAXES):
        self.port = free_port()
        self.address = f"{ae_title}@{HOST}:{self.port}"
        self.received = []
        self.raw = []
        self.associations = 0
        self.status = lambda dataset: 0x0000
        self.ae = AE(ae_title)
        self.ae.require_called_aet = True
        self.ae.maximum_pdu_size = 0
        self.ae.add_supported_context(Verification)
        for sop_class in sop_classes or [c.abstract_syntax for c in AllStoragePresentationContexts]:
            self.ae.add_supported_context(sop_class, syntaxes)

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_ACCEPTED, self._count)]
        self.ae.start_server((HOST, self.port), block=False, evt_handlers=handlers)

    def stop(self):
        self.ae.shutdown()

    def wait_for(self, count):
        wait_until(lambda: len(self.received) >= count, f"{count} objects")
        return self.received

    def _count(self, _):
        self.associations += 1

    def _store(self, event):
        dataset = pydicom.dcmread(io.BytesIO(event.encoded_dataset()))
        status = self.status(dataset)
        if status == 0x0000 or status >> 12 == 0xB:
            self.raw.append(event.encoded_dataset(include_meta=False))
            self.received.append(dataset)
        return status


class HttpReceiver(Peer):
    """Records requests. Replace `respond` to choose the answer."""

    def __init__(self, ssl_context=None):
        self.port = free_port()
        self.url = f"{'https' if ssl_context else 'http'}://{HOST}:{self.port}"
        self.ssl_context = ssl_context
        self.requests = []
        self.respond = lambda request: Response()

    def start(self):
        @Request.application
        def application(request):
            request.get_data()
            self.requests.append(request)
            return self.respond(request)

        self.server = make_server(HOST, self.port, application, threaded=True, ssl_context=self.ssl_context)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


@dataclass(frozen=True)
class Certificates:
    ca: Path
    server: KeyPair
    client: KeyPair


def certificates(directory, server_names=("localhost", HOST)):
    """A new authority, with a server's and a client's certificate. Call it again for a stranger's."""
    directory = Path(tempfile.mkdtemp(prefix="certificates-", dir=directory))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")

    def issue(role, *names):
        issued, pair = (
            authority.issue_cert(*names),
            KeyPair(directory / f"{role}.pem", directory / f"{role}.key"),
        )
        issued.cert_chain_pems[0].write_to_path(pair.certificate)
        issued.private_key_pem.write_to_path(pair.key)
        return pair

    return Certificates(directory / "ca.pem", issue("server", *server_names), issue("client", "client.test"))
