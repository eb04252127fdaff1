"""Real `pacsai serve` and `pacsai worker` processes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
from sqlalchemy import func, select

from pacsai.config.settings import Settings
from pacsai.storage.schema import UNFINISHED, Delivery, DeliveryState, Image, Worker
from pacsai.storage.store import Store
from tests.peers import free_port, wait_until

PACSAI = [sys.executable, "-c", "from pacsai.cli import main; main()"]


class Command:
    """A long-running command. It can be killed, and started again with the same arguments."""

    def __init__(self, log, arguments, ready, env=None, prefix=()):
        self.log = Path(log)
        self.command = [*prefix, *PACSAI, *map(str, arguments)]
        self.ready = ready
        self.env = env or {}
        self.process = None

    def start(self, wait=True):
        self.log.touch()
        self._start_of_run = self.log.stat().st_size
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | self.env)
        if wait:
            wait_until(lambda: not self.running or self.is_ready(), f"{self.log.stem} to start")
            assert self.running, self.output()

    def is_ready(self):
        return self.ready in self.log.read_bytes()[self._start_of_run :].decode()

    @property
    def running(self):
        return self.process.poll() is None

    def output(self):
        return self.log.read_text()

    def children(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def stop(self):
        """Returns the exit code after SIGTERM."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(90)
        finally:
            self.kill()

    def kill(self):
        """`kill -9` of this process alone. Its children have to notice."""
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class ServedNode(Command):
    def __init__(self, directory, *flags, config="", env=None, data_dir=None, database=None, broker=None):
        self.directory = directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = data_dir or directory / "data"
        self.database = database
        self.port, http_port = free_port(), free_port()
        (directory / "pacsai.toml").write_text(config)
        #: What any other command needs in order to find this node's data.
        self.flags = ["--config", str(directory / "pacsai.toml"), "--data-dir", str(self.data_dir)]
        self.flags += ["--database", database] if database else []
        self.broker = ["--broker", broker] if broker else []
        arguments = [
            "serve",
            *self.flags,
            *self.broker,
            "--port",
            self.port,
            "--http-port",
            http_port,
            *flags,
        ]
        super().__init__(directory / "serve.log", arguments, "Dashboard  ", env)

    @property
    def url(self):
        return re.search(r"Dashboard  (\S+)", self.output())[1]

    @cached_property
    def store(self):
        return Store.open(Settings(data_dir=self.data_dir, database=self.database))

    def worker(self, name="worker", flags=(), **options):
        """A Celery worker for this node, not yet started. Later flags override the node's."""
        arguments = ["worker", *self.flags, *self.broker, *flags]
        return Command(
            self.directory / f"{name}.log", arguments, "Working for", **{"env": self.env} | options
        )

    def rows(self, table, *where):
        with self.store.db.read() as session:
            return session.scalars(select(table).where(*where).order_by(*table.__table__.primary_key)).all()

    def count(self, table, *where):
        with self.store.db.read() as session:
            return session.scalar(select(func.count()).select_from(table).where(*where))

    def wait_for_workers(self, count=1):
        wait_until(lambda: self.count(Worker, Worker.device.is_not(None)) >= count, "a worker to be ready")

    def wait_until_settled(self, images=1, timeout=120):
        """Until it has that many images, with nothing left to analyse or send. Returns them."""

        def settled():
            assert self.running, self.output()
            return (
                self.count(Image) >= images
                and not self.count(Image, Image.state.in_(UNFINISHED))
                and not self.count(Delivery, Delivery.state == DeliveryState.PENDING)
            )

        wait_until(settled, f"the node to finish {images} image(s); see {self.log}", timeout)
        return self.rows(Image)

    def __exit__(self, *_):
        self.stop()
        if store := self.__dict__.pop("store", None):
            store.close()


running_node = ServedNode
