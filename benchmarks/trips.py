"""A real node between a sender and Orthanc, timed from outside."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from pydicom import Dataset, uid
from pynetdicom import _config, build_context

from pacsai.network.dimse import Entity
from pacsai.storage.base import now
from pacsai.storage.schema import Delivery, DeliveryState, State
from tests.images import chest, compress, edit, encode, save, set_pixels
from tests.inbound.doors import WebUser, stow_body
from tests.node import ServedNode
from tests.peers import HOST, Redis

PLAIN = uid.ExplicitVRLittleEndian
#: The sender streams its files and does not parse them, as DCMTK and a PACS do.
_config.STORE_SEND_CHUNKED_DATASET = True


@cache
def _noisy_chest(rows: int, columns: int, syntax: str) -> Dataset:
    """Enlarging smooths a picture. The noise brings it back to a real detector's compression ratio."""
    dataset = chest(rows, columns)
    noise = np.random.default_rng(0).normal(0, 30, (rows, columns))
    pixels = np.clip(dataset.pixel_array + noise, 0, 2**dataset.BitsStored - 1).astype(np.uint16)
    return compress(set_pixels(dataset, pixels, dataset.BitsStored), syntax)


def new_image(syntax: str = PLAIN, size: tuple[int, int] = (3000, 2500)) -> Dataset:
    fresh = {f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")}
    return edit(_noisy_chest(*size, syntax), **fresh)


class Site:
    def __init__(self, node: ServedNode) -> None:
        self.node = node
        self.peak_bytes = 0
        self._web = WebUser(node.url, node.store)
        self._names = (node.directory / f"{number}.dcm" for number in itertools.count())

    def c_store(self, count: int = 1, syntax: str = PLAIN, **options) -> Callable[[], None]:
        """Writes the files, and returns what sends them over one new association."""
        files = [save(new_image(syntax, **options), next(self._names)) for _ in range(count)]
        context = build_context(uid.ComputedRadiographyImageStorage, syntax)

        def send() -> None:
            association = Entity("XRAY").connect(HOST, self.node.port, "PACSAI", [context])
            for file in files:
                assert association.send_c_store(file).Status == 0
            association.release()

        return send

    def stow(self) -> Callable[[], None]:
        body = stow_body(encode(new_image()))
        return lambda: self._web.post(body).raise_for_status()

    def seconds_until_delivered(self, send: Callable[[], None], images: int = 1) -> float:
        """From the first byte until the PACS has acknowledged the last result, by the node's own record."""
        before = self.node.count(Delivery, Delivery.state == DeliveryState.DELIVERED)
        os.sync()
        start = now()
        send()
        while self.node.count(Delivery, Delivery.state == DeliveryState.DELIVERED) < before + 4 * images:
            # Seldom, since looking takes processor time from the node.
            time.sleep(0.4)
            self.peak_bytes = max(self.peak_bytes, sum(each.memory_info().rss for each in self.processes()))
            assert (now() - start).total_seconds() < 60 + images, self.node.output()
        assert {image.state for image in self.node.wait_until_settled()} == {State.ANALYZED}
        for file in self.node.directory.glob("*.dcm"):
            file.unlink()
        return (max(each.delivered_at for each in self.node.rows(Delivery)) - start).total_seconds()

    def processes(self) -> list[psutil.Process]:
        return [psutil.Process(self.node.process.pid), *self.node.children()]

    def processor_seconds(self) -> list[float]:
        return [sum(each.cpu_times()[:2]) for each in self.processes()]

    def idle_share(self, seconds: float = 20) -> float:
        before = sum(self.processor_seconds())
        time.sleep(seconds)
        return (sum(self.processor_seconds()) - before) / seconds


def round_trips(cases: list[tuple[Site, Callable[[], Callable[[], None]]]], rounds: int) -> list[float]:
    """The median seconds of each. Taking turns, they all meet the same noise from the disk."""
    times = [[site.seconds_until_delivered(prepare()) for site, prepare in cases] for _ in range(rounds)]
    return [median(each) for each in zip(*times, strict=True)]


@contextmanager
def site(directory: Path, pacs: str, celery: bool = False) -> Iterator[Site]:
    """With default settings."""
    with ExitStack() as stack:
        broker = stack.enter_context(Redis(directory / "redis")).url if celery else None
        node = stack.enter_context(ServedNode(directory, "--send-to", pacs, broker=broker))
        if celery:
            stack.enter_context(node.worker())
        node.wait_for_workers()
        yield Site(node)
