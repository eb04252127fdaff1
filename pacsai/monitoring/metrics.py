"""Prometheus metrics. They come from the database, so every listener reports the whole node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from pacsai.monitoring.devices import DeviceDrift
from pacsai.monitoring.health import Snapshot, seconds_since
from pacsai.storage.schema import UNFINISHED, State
from pacsai.storage.tallies import BUCKETS, Period


@dataclass(frozen=True)
class NodeCollector:
    snapshot: Snapshot
    totals: Period
    devices: Sequence[DeviceDrift]

    def collect(self) -> Iterator[Metric]:
        yield from self._images()
        yield from self._node()
        yield from self._destinations()
        yield from self._drift()

    def _images(self) -> Iterator[Metric]:
        images = CounterMetricFamily("pacsai_images", "Finished images.", labels=["outcome"])
        for state in State:
            if state not in UNFINISHED:
                images.add_metric([state.value], self.totals.outcomes[state])
        yield images
        counts = accumulate(self.totals.latencies[position] for position in range(len(BUCKETS)))
        yield HistogramMetricFamily(
            "pacsai_latency_seconds",
            "From receipt to saved results, for analysed images.",
            buckets=list(zip(map(floatToGoString, BUCKETS), counts, strict=True)),
            sum_value=self.totals.seconds,
        )

    def _node(self) -> Iterator[Metric]:
        node = self.snapshot
        for name, meaning, value in (
            ("healthy", "1 when /healthz passes.", not node.problems),
            ("queue_depth", "Images waiting or being analysed.", node.queue_depth),
            ("queue_oldest_seconds", "The longest wait among them.", seconds_since(node.oldest_queued)),
            ("disk_free_bytes", "Free space on the spool's disk.", node.disk_free),
            ("disk_size_bytes", "Size of the spool's disk.", node.disk_size),
        ):
            yield GaugeMetricFamily(f"pacsai_{name}", meaning, value)
        seen = _gauge("worker_last_seen_seconds", "Since a worker's last heartbeat.", "worker", "device")
        for worker in node.workers:
            seen.add_metric([worker.name, worker.device or ""], seconds_since(worker.seen_at))
        yield seen
        info = _gauge("bundle_info", "The bundles in use.", "name", "version", "digest", "role")
        for bundle in node.bundles:
            info.add_metric([bundle.name, bundle.version, bundle.digest, str(bundle.role)], 1)
        yield info

    def _destinations(self) -> Iterator[Metric]:
        pending = _gauge("outbox_pending", "Results not yet sent.", "destination")
        failed = _gauge("outbox_failed", "Results that a destination refused.", "destination")
        oldest = _gauge("outbox_oldest_seconds", "The longest wait to be sent.", "destination")
        paused = _gauge("destination_paused", "1 while paused.", "destination")
        for status in self.snapshot.destinations:
            pending.add_metric([status.name], status.backlog)
            failed.add_metric([status.name], status.failed)
            oldest.add_metric([status.name], seconds_since(status.oldest_waiting))
            paused.add_metric([status.name], status.paused)
        yield from (pending, failed, oldest, paused)

    def _drift(self) -> Iterator[Metric]:
        alert = _gauge("drift_alert", "1 while a sending device's images have drifted.", "device")
        novelty = _gauge("drift_novelty", "Median distance from the training data.", "device")
        for device in self.devices:
            alert.add_metric([device.name], bool(device.drift.alerts))
            if device.drift.recent.novelty is not None:
                novelty.add_metric([device.name], device.drift.recent.novelty)
        yield from (alert, novelty)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"pacsai_{name}", meaning, labels=labels)
