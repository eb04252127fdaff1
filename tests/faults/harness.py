"""Sends images through a real node while its parts are killed, then audits what the PACS holds."""

import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle, islice

import psutil
from redis import Redis as RedisClient

from pacsai.storage import retention
from pacsai.storage.schema import Image, Result, State
from pacsai.storage.spool import HEATMAP, LUNGS, PREVIEW, SOURCE
from tests.faults import isolation
from tests.faults.peers import KINDS, Ledger, Link, Modality, study_uid
from tests.node import ServedNode
from tests.peers import HOST, Postgres, Redis, wait_until

#: Longer than this without a new result, and the node has not resumed.
PATIENCE_SECONDS = 300
DISK_MB = 1024
CONFIG = """
[worker]
threads = 1
lease_seconds = 4
[retention]
reserve_mb = 16
keep_free_mb = {keep_free_mb}
"""


class Run:
    """`mode` is embedded (SQLite), celery (Redis and PostgreSQL), or partition (the same, across namespaces)."""

    def __init__(self, directory, mode, images, kills, seed, isolated):
        self.directory, self.mode, self.images, self.kills = directory, mode, images, kills
        self.isolated = isolated
        self.random = random.Random(seed)
        self.faults = Counter()
        self.slowest_resume = 0

    def execute(self):
        with ExitStack() as stack:
            self._set_up(stack)
            faults = self._schedule()
            share = self.images // (len(faults) + 1)
            for turn, fault in enumerate(faults):
                # Each strikes at a random moment of its own share of the images.
                self.modality.allowed = (turn + 1) * share
                self._wait_for_results(turn * share + self.random.randint(1, max(1, share - 3)))
                time.sleep(self.random.uniform(0, 0.15))
                fault()
                self.faults[fault.__name__] += 1
                print(f"{len(self.pacs.complete):5d} done; {fault.__name__}", flush=True)
            self.modality.allowed = self.images
            self._wait_for_results(self.images)
            self.modality.join()
            self.node.wait_until_settled(self.images, PATIENCE_SECONDS)
            return self._audit()

    def _set_up(self, stack):
        enter = stack.enter_context
        self.disk = self.directory / "disk"
        # A long run outgrows the disk, so retention is at work as well.
        config = CONFIG.format(keep_free_mb=DISK_MB * 3 // 4)
        if self.isolated:
            enter(isolation.small_disk(self.disk, DISK_MB))
        self.pacs = enter(Ledger())
        self.link_out = enter(Link(self.pacs.port))
        shared = {}
        if self.mode != "embedded":
            apart = self.mode == "partition"
            self.redis = enter((isolation.SharedRedis if apart else Redis)(self.directory / "redis"))
            self.postgres = enter((isolation.SharedPostgres if apart else Postgres)())
            shared = {"broker": self.redis.url, "database": self.postgres.new_database()}
        send_to = ("--send-to", f"PACS@{HOST}:{self.link_out.port}")
        self.node = enter(
            ServedNode(self.directory, *send_to, config=config, data_dir=self.disk / "data", **shared)
        )
        if self.mode == "partition":
            self.hosts = [enter(isolation.Host(number)) for number in (1, 2)]
            remote = [f"--{name}={url.replace(HOST, isolation.HUB)}" for name, url in shared.items()]
            self.workers = [
                enter(self.node.worker(f"worker{host.number}", remote, prefix=host.prefix))
                for host in self.hosts
            ]
        elif shared:
            self.workers = [enter(self.node.worker(f"worker{number}")) for number in (1, 2)]
        self.link_in = enter(Link(self.node.port))
        self.modality = Modality(self.link_in.port, self.images, self.pacs)
        stack.callback(self.modality.stopping.set)
        self.modality.start()

    def _schedule(self):
        """Every kind of fault in turn, in a random order."""
        if self.mode == "partition":
            faults = [*islice(cycle([self.cut_off_one_worker, self.cut_off_both_workers]), self.kills)]
        else:
            kills = [self.kill_serve, self.kill_worker_process, self.kill_serve_and_its_children]
            others = [self.drop_link_in, self.drop_link_out, self.take_pacs_away]
            if self.mode == "celery":
                kills[2:] = [self.kill_postgresql, self.kill_redis, self.kill_worker_and_supervisor]
                others.append(self.empty_redis)
            if self.isolated:
                others.append(self.fill_disk)
            faults = [*islice(cycle(kills), self.kills), *others * max(1, self.kills // 10)]
        self.random.shuffle(faults)
        assert self.images > 3 * len(faults), "too few images for that many faults"
        return faults

    def _wait_for_results(self, count):
        while (done := len(self.pacs.complete)) < count:
            start = time.monotonic()
            wait_until(lambda: len(self.pacs.complete) > done, "the next result", PATIENCE_SECONDS)
            self.slowest_resume = max(self.slowest_resume, time.monotonic() - start)

    def _outage(self):
        time.sleep(self.random.uniform(0, 2))

    def kill_serve(self):
        """It holds the listener and the sender."""
        self.node.kill()
        self.node.start()

    def kill_serve_and_its_children(self):
        _kill(self.node.children())
        self.kill_serve()

    def kill_worker_process(self):
        parent = self.node if self.mode == "embedded" else self.random.choice(self.workers)
        _kill(wait_until(parent.children, "a worker process"))

    def kill_worker_and_supervisor(self):
        worker = self.random.choice(self.workers)
        children = worker.children()
        worker.kill()
        _kill(children)
        worker.start()

    def kill_redis(self):
        self.redis.kill()
        self._outage()
        self.redis.start()

    def kill_postgresql(self):
        self.postgres.kill()
        self._outage()
        self.postgres.start()

    def empty_redis(self):
        with RedisClient.from_url(self.redis.url) as client:
            client.flushall()

    def drop_link_in(self):
        self.link_in.drop_after = self.random.randint(1, 100_000)

    def drop_link_out(self):
        self.link_out.drop_after = self.random.randint(1, 1_000_000)

    def take_pacs_away(self):
        self.pacs.stop()
        self._outage()
        self.pacs.start()

    def fill_disk(self):
        modality, refused = self.modality, self.modality.out_of_resources
        with isolation.filled(self.disk):
            modality.insist = True
            wait_until(lambda: modality.out_of_resources > refused or not modality.is_alive(), "a refusal")
            modality.insist = False
            self._outage()

    def cut_off_one_worker(self):
        """The other must take over its jobs and go on."""
        with self.random.choice(self.hosts).cut_off():
            self._wait_for_results(self.modality.allowed)
            time.sleep(self.random.uniform(0, 8))

    def cut_off_both_workers(self):
        """Past their leases, so both come back with results that are no longer wanted."""
        with self.hosts[0].cut_off(), self.hosts[1].cut_off():
            time.sleep(self.random.uniform(6, 20))

    def _audit(self):
        report = Counter(lost=0, duplicated=0, wrong_patient=0)
        for number in range(self.images):
            entries = self.pacs.studies.pop(study_uid(number))
            report["lost"] += len({series for _, _, series, _, _ in entries}) < KINDS
            report["duplicated"] += len(entries) > KINDS
            report["wrong_patient"] += {entry[:2] for entry in entries} != {
                (f"P{number}", f"Patient^{number}")
            }
        report["wrong_patient"] += len(self.pacs.studies)
        store, images = self.node.store, self.node.rows(Image)
        retention.sweep(store)
        expected = {result.file for result in self.node.rows(Result)} | {SOURCE, PREVIEW, LUNGS, HEATMAP}
        stray = [path for path in store.spool.root.glob("images/*/*/*") if path.name not in expected]
        return {
            **report,
            "not_analysed": sum(image.state is not State.ANALYZED for image in images),
            "extra_rows": len(images) - self.images,
            "stray_files": len(stray),
            "stuck_workers": sum(
                log.read_text().count("no progress") for log in self.directory.glob("*.log")
            ),
            "images": self.images,
            "faults": dict(self.faults),
            "jobs_tried_again": sum(image.attempts > 1 for image in images),
            "identical_resends": self.pacs.repeats,
            "out_of_resources": self.modality.out_of_resources,
            "slowest_resume_seconds": round(self.slowest_resume, 1),
        }


MUST_BE_ZERO = (
    "lost",
    "duplicated",
    "wrong_patient",
    "not_analysed",
    "extra_rows",
    "stray_files",
    "stuck_workers",
)


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
