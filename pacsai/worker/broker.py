"""Celery's part: waking workers on other hosts.

A message says only that there is work, and the worker claims whatever is most urgent. So the order of
messages does not matter, a repeated one does no harm, and one that Redis loses is simply sent again.
"""

from celery import Celery
from celery.signals import setup_logging
from kombu import Connection
from kombu.exceptions import OperationalError
from redis import RedisError
from sqlalchemy import func, select

from pacsai.config.settings import Settings
from pacsai.storage import jobs
from pacsai.storage.bells import Topic
from pacsai.storage.schema import Worker
from pacsai.storage.store import Store
from pacsai.worker.chore import Chore

TASK = "pacsai.drain"
RESEND_SECONDS = 2
MOST_MESSAGES = 256


@setup_logging.connect
def _keep_our_logging(**_: object) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def celery_app(settings: Settings, store: Store) -> Celery:
    app = Celery("pacsai", broker=settings.broker, fixups=[])
    app.conf.update(
        # Named after the spool, so that two nodes can share a Redis.
        task_default_queue=f"pacsai-{store.spool.identity[:12]}",
        task_ignore_result=True,
        # No limit: under one, an acknowledgement that Redis misses holds its slot for ever, and the worker
        # goes deaf. A solo worker fetches nothing while it is busy in any case.
        worker_prefetch_multiplier=0,
        # It touches none of our tasks, but Celery warns at each lost connection until it is set.
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_enable_remote_control=False,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 5, "socket_keepalive": True},
    )
    return app


class Dispatcher(Chore):
    """Keeps one message in the broker for each worker that could take a waiting job."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__("dispatcher", RESEND_SECONDS)
        self._store = store
        self._app = celery_app(settings, store)
        self._connection = self._connect()
        store.bells.on(Topic.JOBS, self.wake)

    def _connect(self) -> Connection:
        return self._app.connection_for_write(transport_options={"max_retries": 0})

    def step(self) -> None:
        with self._store.db.read() as session:
            wanted = jobs.waiting(session, MOST_MESSAGES)
            if wanted > 1:
                wanted = min(wanted, session.scalars(select(func.count(Worker.name))).one())
        if not wanted:
            return
        try:
            channel = self._connection.default_channel
            queue = self._app.conf.task_default_queue
            for _ in range(wanted - channel.queue_declare(queue).message_count):
                self._app.send_task(TASK, connection=self._connection)
        except OperationalError, RedisError:
            self._connection.collect()
            self._connection = self._connect()
            raise ConnectionError(0, "the broker cannot be reached") from None
