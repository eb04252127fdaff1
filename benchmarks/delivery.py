"""From saved results to the PACS: python -m benchmarks.delivery

Needs Orthanc with its DICOMweb plugin. The four results are those of a real 15 MB chest.
"""

import statistics
import tempfile
import threading
import time
from pathlib import Path

from pacsai import pipeline
from pacsai.config.destinations import Destination
from pacsai.config.settings import Settings
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.network.delivery import Courier
from pacsai.storage import leases, outbox
from pacsai.storage.bells import Topic
from pacsai.storage.schema import Image, Result, State
from pacsai.storage.store import Store
from tests.images import chest, save
from tests.peers import Orthanc

ROUNDS = 20


def enqueue(store: Store, folder: str, outcome: pipeline.Outcome) -> None:
    store.spool.folder(folder).mkdir()
    store.spool.save(folder, {result.filename: result.data for result in outcome.results})
    kinds = [str(result.kind) for result in outcome.results]
    with store.db.write() as session:
        image = Image(folder=folder, fingerprint=folder, state=State.ANALYZED, route={"pacs": kinds})
        session.add(image)
        session.flush()
        rows = [
            Result(
                image_id=image.id,
                kind=result.kind,
                file=result.filename,
                sop_class_uid=result.sop_class_uid,
                sop_instance_uid=result.sop_instance_uid,
                transfer_syntax_uid=result.transfer_syntax,
            )
            for result in outcome.results
        ]
        session.add_all(rows)
        session.flush()
        outbox.plan(session, image, rows)


def measure(
    directory: Path, destination: Destination, outcomes: list[pipeline.Outcome]
) -> tuple[float, float]:
    """Median wall and processor milliseconds, from the bell until the last object is acknowledged and recorded."""
    settled, settle = threading.Semaphore(0), leases.Lease.settle

    def announce(lease, sent, *rest):
        settle(lease, sent, *rest)
        for _ in sent:
            settled.release()

    leases.Lease.settle = announce
    settings = Settings(data_dir=directory, destinations={"pacs": destination})
    walls, processors = [], []
    with Store.open(settings) as store:
        courier = Courier(settings, store)
        courier.start()
        for number, outcome in enumerate(outcomes):
            time.sleep(0.1)
            enqueue(store, f"{number:032x}", outcome)
            wall, processor = time.perf_counter(), time.process_time()
            store.bells.ring(Topic.DELIVERIES)
            for _ in outcome.results:
                settled.acquire()
            walls.append(time.perf_counter() - wall)
            processors.append(time.process_time() - processor)
        courier.stop()
    leases.Lease.settle = settle
    return 1000 * statistics.median(walls), 1000 * statistics.median(processors)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Orthanc(Path(scratch, "orthanc")) as orthanc:
        request = pipeline.Request(save(chest(3000, 2500), Path(scratch, "chest.dcm")))
        outcomes = pipeline.analyse([request] * ROUNDS, Analyser(Bundle.open()))
        print(f"Four results, {sum(len(result.data) for result in outcomes[0].results) / 1e6:.2f} MB in all")
        cases = {
            "C-STORE, association kept": Destination(address=orthanc.address),
            "C-STORE, new association": Destination(address=orthanc.address, idle_seconds=0.01),
            "C-STORE, two connections": Destination(address=orthanc.address, connections=2),
            "STOW-RS": Destination(address=orthanc.dicomweb_url, protocol="dicomweb"),
        }
        for number, (name, destination) in enumerate(cases.items()):
            orthanc.clear()
            wall, processor = measure(Path(scratch, str(number)), destination, outcomes)
            assert len(orthanc.get("/instances")) == 4 * ROUNDS
            print(f"{name:28}{wall:6.1f} ms, of which ours {processor:.1f} ms of processor")


if __name__ == "__main__":
    main()
