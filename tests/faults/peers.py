"""The modality, the PACS and the links of a fault run."""

import hashlib
import io
import socket
import threading
from collections import defaultdict
from contextlib import suppress

import pydicom
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE

from tests.images import chest, edit
from tests.peers import HOST, Peer, Receiver, free_port

KINDS = 4


def study_uid(number):
    return f"2.25.1.{number}"


def numbered_chest(number, rows=272):
    """Every image has a patient of its own, so that any mix-up shows."""
    return edit(
        chest(rows),
        StudyInstanceUID=study_uid(number),
        SOPInstanceUID=f"{study_uid(number)}.1.1",
        SeriesInstanceUID=f"{study_uid(number)}.1",
        PatientID=f"P{number}",
        PatientName=f"Patient^{number}",
    )


class Ledger(Receiver):
    """A PACS that keeps only what the promise is judged by."""

    def __init__(self):
        super().__init__("PACS", syntaxes=[ExplicitVRLittleEndian])
        #: By study, each distinct object: patient, name, series, UID and a hash of its bytes.
        self.studies = defaultdict(set)
        self.complete = set()
        self.repeats = 0

    def _store(self, event):
        data = event.encoded_dataset()
        dataset = pydicom.dcmread(io.BytesIO(data), stop_before_pixels=True)
        identity = (dataset.PatientID, str(dataset.PatientName))
        entry = (*identity, dataset.SeriesDescription, dataset.SOPInstanceUID, hashlib.sha1(data).hexdigest())
        entries = self.studies[dataset.StudyInstanceUID]
        self.repeats += entry in entries
        entries.add(entry)
        if len(entries) >= KINDS:
            self.complete.add(dataset.StudyInstanceUID)
        return 0x0000


class Modality(threading.Thread):
    """Sends each image until it hears Success, a little ahead of the results so that every part is busy."""

    AHEAD = 6

    def __init__(self, port, images, ledger):
        super().__init__(daemon=True)
        self.port, self.images, self.ledger = port, images, ledger
        self.acknowledged = 0
        self.out_of_resources = 0
        self.stopping = threading.Event()
        #: It sends no more than this many, so that there is work left for later faults to disturb.
        self.allowed = 0
        #: Lifts both limits.
        self.insist = False

    def run(self):
        ae = AE("MODALITY")
        ae.add_requested_context(ComputedRadiographyImageStorage, ExplicitVRLittleEndian)
        association = None
        while self.acknowledged < self.images and not self.stopping.is_set():
            status = None
            if self.insist or self.acknowledged < min(self.allowed, len(self.ledger.complete) + self.AHEAD):
                if not (association and association.is_established):
                    association = ae.associate(HOST, self.port, ae_title="PACSAI")
                with suppress(RuntimeError):
                    status = association.send_c_store(numbered_chest(self.acknowledged)).get("Status")
            self.acknowledged += status == 0x0000
            self.out_of_resources += status == 0xA700
            if status != 0x0000:
                self.stopping.wait(0.1)
        ae.shutdown()


class Link(Peer):
    """Forwards a port, and can be told to drop the connection part of the way through a transfer."""

    def __init__(self, target):
        self.port, self.target = free_port(), target
        self.drop_after = None

    def start(self):
        self.server = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self):
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.server.accept()[0],), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection((HOST, self.target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(far, near, False), daemon=True)
            back.start()
            self._pump(near, far, True)
            back.join()

    def _pump(self, source, sink, may_drop):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if may_drop and (limit := self.drop_after) is not None:
                    self.drop_after = limit - len(data) if limit > len(data) else None
                    if self.drop_after is None:
                        sink.sendall(data[:limit])
                        break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
