"""The worker process, as its supervisor starts it."""

import gc
import logging
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue

from sqlalchemy.exc import OperationalError

from pacsai import logs, pipeline
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from pacsai.storage.bells import Topic
from pacsai.storage.store import DatabaseUnreachable, Store
from pacsai.worker.runner import Runner

log = logging.getLogger("pacsai.worker.process")

#: How long an idle worker trusts the bell.
LOOK_ANYWAY_SECONDS = 5


def main(pipe: Connection) -> None:
    settings, name, report = pipe.recv()
    logs.configure(settings.log_level)
    # A core file would hold patients' images.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_die_with_supervisor, args=(pipe,), daemon=True).start()
    try:
        store = Store.open(settings)
        runner = Runner(settings, store, name, report, pipe.send)
        pipeline.warm_up()
        runner.prepare()
        # What has been loaded so far lives for ever, and the collector need not walk it again.
        gc.freeze()
        (_under_celery if settings.broker else _embedded)(settings, store, runner)
    except DatabaseUnreachable, OperationalError:
        log.warning("The worker cannot reach the database")
        sys.exit(1)
    except PacsaiError as error:
        pipe.send(PacsaiError(str(error)))
    except Exception:
        log.exception("The worker failed")
        sys.exit(1)


def _die_with_supervisor(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        pipe.recv()
    os._exit(1)


def _embedded(_settings: Settings, store: Store, runner: Runner) -> None:
    # Unlike an Event, this queue may be used from a signal handler.
    rings: SimpleQueue[None] = SimpleQueue()

    def stop(*_: object) -> None:
        runner.stopping = True
        rings.put(None)

    signal.signal(signal.SIGTERM, stop)
    store.bells.on(Topic.JOBS, lambda: rings.put(None) if rings.empty() else None)
    while not runner.stopping:
        runner.drain()
        with suppress(Empty):
            rings.get(timeout=0 if runner.stopping else LOOK_ANYWAY_SECONDS)


def _under_celery(settings: Settings, store: Store, runner: Runner) -> None:
    from celery.signals import worker_shutting_down

    from pacsai.worker.broker import TASK, celery_app

    # A worker that can take no job must not use up the messages that would wake the others.
    while not runner.ready:
        time.sleep(1)
        runner.prepare()
    app = celery_app(settings, store)

    @app.task(name=TASK)
    def drain() -> None:
        runner.drain()
        if not runner.ready:
            signal.raise_signal(signal.SIGTERM)

    @worker_shutting_down.connect
    def stop(**_: object) -> None:
        runner.stopping = True

    # Solo, because CUDA does not survive a fork. Our supervisor does what a pool's parent would.
    app.Worker(
        pool_cls="solo",
        concurrency=1,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
