"""Finished images with small results, as a worker would leave them."""

import io
import secrets
import socketserver
import threading

import hl7
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from sqlalchemy import select

from pacsai.config.destinations import route
from pacsai.config.kinds import ResultKind
from pacsai.network.senders.base import StoredObject
from pacsai.radiograph.syntaxes import RESULT_CLASSES
from pacsai.storage import outbox
from pacsai.storage.bells import Topic
from pacsai.storage.schema import Delivery, Image, Result, State
from tests.peers import HOST, Peer, free_port, wait_until

PATIENT = {
    "patient_id": "P-17",
    "issuer": "NORTH",
    "patient_name": "Müller^Zoë^Ann^Dr^Jr",
    "birth_date": "19700131",
    "sex": "F",
    "accession": "ACC42",
    "study_date": "20240229",
    "study_time": "101530.25",
    "study_instance_uid": "1.2.3",
    "sop_instance_uid": "1.2.3.4.5",
}
FOUR = ("sr", "seg", "lungs", "heatmap")


def reading(call="present", probability=0.91):
    def finding(call, probability):
        return {"probability": probability, "threshold": 0.5, "absent_below": 0.3, "call": call}

    lung = {"whole": 0.2, "zones": {"upper": 0.0, "middle": 0.1, "lower": 0.5}}
    return {
        "findings": {
            "pneumonia": finding(call, probability),
            "covid19": finding("absent", 0.0),
            "control": finding("absent", 1 - probability),
        },
        "opacity": {"right": lung, "left": lung} if call == "present" else None,
        "sides_known": True,
        "corrections": [],
        "model": {"name": "chest", "version": "1", "digest": "ab" * 32},
    }


def small_object(kind):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID = RESULT_CLASSES[ResultKind(kind)], generate_uid()
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "1.2.3", generate_uid()
    dataset.PatientID, dataset.SeriesDescription = "P-17", kind
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return dataset, buffer.getvalue()


def stored_object(directory, kind="sr"):
    dataset, content = small_object(kind)
    (path := directory / f"{dataset.SOPInstanceUID}.dcm").write_bytes(content)
    return StoredObject(path, dataset.SOPClassUID, dataset.SOPInstanceUID, ExplicitVRLittleEndian)


def finish(store, destinations, kinds=FOUR, caller="MODALITY", **columns):
    folder = secrets.token_hex(16)
    store.spool.folder(folder).mkdir()
    values = PATIENT | {"state": State.ANALYZED, "reading": reading()} | columns
    image = Image(folder=folder, fingerprint=folder, route=route(destinations, caller), **values)
    with store.db.write(durable=False) as session:
        session.add(image)
        session.flush()
        results = []
        for kind in kinds:
            dataset, content = small_object(kind)
            store.spool.file(folder, f"{kind}.dcm").write_bytes(content)
            uids = {"sop_class_uid": dataset.SOPClassUID, "sop_instance_uid": dataset.SOPInstanceUID}
            syntax = {"transfer_syntax_uid": ExplicitVRLittleEndian}
            results.append(Result(image_id=image.id, kind=kind, file=f"{kind}.dcm", **uids, **syntax))
        session.add_all(results)
        session.flush()
        outbox.plan(session, image, results)
    store.bells.ring(Topic.DELIVERIES)
    return image


def deliveries(store, **where):
    with store.db.read() as session:
        return session.scalars(select(Delivery).filter_by(**where).order_by(Delivery.id)).all()


def wait_for_deliveries(store, count, state="delivered", **where):
    wait_until(lambda: len(deliveries(store, state=state, **where)) >= count, f"{count} {state}")
    return deliveries(store, state=state, **where)


def status(store, name):
    with store.db.read() as session:
        return outbox.statuses(session, [name])[0]


class Ris(Peer):
    """Reads MLLP with python-hl7. Replace `answer` to choose the frames sent back, or None to hang up."""

    def __init__(self, ssl_context=None):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.ssl_context = ssl_context
        self.raw = []
        self.answer = lambda message: [message.create_ack("AA")]

    def start(self):
        def handle(connection, *_):
            if self.ssl_context:
                connection = self.ssl_context.wrap_socket(connection, server_side=True)
            with connection:
                unread = b""
                while received := connection.recv(65536):
                    *frames, unread = (unread + received).split(b"\x1c\r")
                    for frame in frames:
                        assert frame[0] == 0x0B
                        self.raw.append(frame[1:])
                        if (answers := self.answer(hl7.parse(frame[1:].decode()))) is None:
                            return
                        connection.sendall(b"".join(b"\x0b%s\x1c\r" % str(a).encode() for a in answers))

        self.server = socketserver.ThreadingTCPServer((HOST, self.port), handle)
        self.server.daemon_threads = True
        self.server.handle_error = lambda *_: None
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()
