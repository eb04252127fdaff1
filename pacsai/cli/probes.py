"""What `pacsai check` tries. It creates and upgrades nothing, so it is safe beside a running node."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from kombu import Connection
from kombu.exceptions import OperationalError
from redis import RedisError
from sqlalchemy.exc import DBAPIError

from pacsai.config.destinations import Destination, Protocol
from pacsai.config.settings import Settings, load_settings
from pacsai.config.tls import ServerTls
from pacsai.errors import DeviceError, PacsaiError
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.network.senders import echo
from pacsai.network.senders.base import Refused
from pacsai.network.tls import server_context
from pacsai.results.wording import model_line
from pacsai.storage import bundles, outbox
from pacsai.storage.database import Database, StorageError, cause, database_url
from pacsai.storage.schema import BundleRole
from pacsai.storage.spool import exists
from pacsai.storage.store import Store
from pacsai.storage.upgrade import REVISION

MIB = 1024 * 1024


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    text: str
    #: Empty when the text already says what to do.
    fix: str = ""


def examine(**flags: Any) -> list[tuple[str, Verdict]]:
    try:
        settings = load_settings(**flags)
    except PacsaiError as error:
        return [("settings", Verdict(Grade.FAILED, str(error), "Correct this, and check again."))]
    # Side by side, since each dead peer takes its whole timeout.
    with ThreadPoolExecutor(32) as pool:
        peers = {
            f"destination {name}": pool.submit(_destination, destination, settings.ae_title)
            for name, destination in settings.destinations.items()
        }
        if settings.broker:
            peers["broker"] = pool.submit(_broker, settings.broker)
        database = _DatabaseProbe(settings)
        return [
            ("settings", _settings(settings)),
            ("DICOM port", _port(settings.listener.host, settings.port, settings.listener.tls, "--port")),
            (
                "HTTP port",
                _port(settings.dashboard.host, settings.http_port, settings.dashboard.tls, "--http-port"),
            ),
            ("disk", _disk(settings)),
            ("database", database.verdict),
            *((f"outbox {name}", verdict) for name, verdict in database.outbox.items()),
            *(row for each in database.bundles for row in _bundle(each, settings)),
            *((subject, future.result()) for subject, future in peers.items()),
        ]


def _settings(settings: Settings) -> Verdict:
    if settings.shadow:
        return Verdict(Grade.WARNING, "Valid. Shadow mode is on, so nothing is sent.")
    if not settings.destinations:
        return Verdict(
            Grade.WARNING, "Valid, but results go only to the dashboard.", "Add --send-to AET@HOST:PORT."
        )
    return Verdict(Grade.OK, f"Valid. Our AE title is {settings.ae_title}.")


def _port(host: str, port: int, tls: ServerTls | None, flag: str) -> Verdict:
    try:
        if tls:
            server_context(tls)
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except PacsaiError as error:
        return Verdict(Grade.FAILED, str(error))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return Verdict(
                Grade.WARNING, f"{host}:{port} is in use.", f"Unless that is pacsai, change {flag}."
            )
        fix = f"Give an address of this machine as the host, and {flag} a number above 1023."
        return Verdict(Grade.FAILED, f"Cannot listen on {host}:{port}: {error.strerror}", fix)
    return Verdict(Grade.OK, f"{host}:{port} is free{', and the certificate loads' if tls else ''}.")


def _disk(settings: Settings) -> Verdict:
    data_dir, retention = settings.data_dir, settings.retention
    existing = next(path for path in (data_dir, *data_dir.parents) if os.access(path, os.F_OK))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        fix = "Run as the service's user, or choose another --data-dir."
        return Verdict(Grade.FAILED, f"{existing} is not a directory that this user can write to.", fix)
    free = shutil.disk_usage(existing).free
    text, fix = f"{data_dir} has {free / MIB / 1024:.1f} GiB free", "Free some space, or move --data-dir."
    if free <= retention.reserve_mb * MIB:
        return Verdict(Grade.FAILED, f"{text}, so new images are refused.", fix)
    if free <= retention.keep_free_mb * MIB:
        return Verdict(Grade.WARNING, f"{text}, so delivered images are removed early.", fix)
    if existing == data_dir and data_dir.stat().st_mode & 0o007:
        return Verdict(Grade.WARNING, f"{text}, and other users can enter it.", f"chmod o= {data_dir}")
    return Verdict(Grade.OK, f"{text}.")


class _DatabaseProbe:
    """Also learns what is stuck in the outbox, and which bundles the workers would run."""

    def __init__(self, settings: Settings) -> None:
        self.outbox: dict[str, Verdict] = {}
        self.bundles: list[Path | None] = [settings.worker.bundle or settings.bundle]
        try:
            self.verdict = Verdict(Grade.OK, self._look(settings))
        except PacsaiError as error:
            self.verdict = Verdict(Grade.FAILED, str(error))
        except DBAPIError as error:
            fix = "Start the database, or correct the host, name, user and password in --database."
            self.verdict = Verdict(Grade.FAILED, cause(error), fix)
        except OSError as error:
            self.verdict = Verdict(Grade.FAILED, str(error), "Run as the service's user.")

    def _look(self, settings: Settings) -> str:
        url = database_url(settings.database, settings.data_dir)
        shown = url.set(query={})
        if url.get_backend_name() == "sqlite" and not exists(Path(url.database or "")):
            return f"{shown} will be created at the first start."
        with closing(Database(url)) as db, db.engine.connect() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
        if revision is None or revision < REVISION:
            return f"{shown} answers. Its tables will be brought up to date at the next start."
        if not exists(settings.data_dir / "spool"):
            raise StorageError(
                f"{settings.data_dir} lacks this database's spool. Mount it, or correct --data-dir."
            )
        with Store.open(settings) as store, store.db.read() as session:
            for status in outbox.statuses(session, settings.destinations):
                if verdict := _stuck(status):
                    self.outbox[status.name] = verdict
            if active := bundles.roles(session).get(BundleRole.ACTIVE):
                # One that was asked for is tried as well, since the next start would make it active.
                self.bundles = [bundles.directory(store, active), *filter(None, self.bundles)]
        return f"{shown} answers, and belongs to this data directory."


def _stuck(status: outbox.DestinationStatus) -> Verdict | None:
    if not status.configured:
        fix = "Put it back in the settings, or discard its backlog in the dashboard."
        return Verdict(Grade.WARNING, "Results are kept for a destination that is no longer set.", fix)
    if status.paused:
        return Verdict(
            Grade.WARNING, f"Paused, with {status.backlog} waiting.", "Resume it in the dashboard."
        )
    if status.failed:
        return Verdict(
            Grade.WARNING, f"{status.failed} failed.", "The dashboard says why, and can resend them."
        )
    return None


def _bundle(directory: Path | None, settings: Settings) -> Iterator[tuple[str, Verdict]]:
    try:
        bundle = Bundle.open(directory)
        analyser = Analyser(bundle, settings.worker.device, settings.worker.threads)
    except DeviceError as error:
        fix = 'Install the NVIDIA driver and the `gpu` extra, or set worker.device = "cpu".'
        yield "device", Verdict(Grade.FAILED, str(error), fix)
    except PacsaiError as error:
        yield (
            "bundle",
            Verdict(Grade.FAILED, str(error), "Export or copy the bundle again, or reinstall pacsai."),
        )
    else:
        text = f"{model_line(bundle.identity)} matches its hashes and gives its known answer."
        yield "bundle", Verdict(Grade.OK, text)
        yield "device", Verdict(Grade.OK, f"The networks run on {analyser.device}.")


def _broker(url: str) -> Verdict:
    try:
        with Connection(url, transport_options={"socket_timeout": 5, "socket_connect_timeout": 5}) as broker:
            broker.connect()
    except (OperationalError, RedisError, ValueError) as error:
        return Verdict(
            Grade.FAILED, str(error), "Start Redis, or correct the host, port and password in --broker."
        )
    return Verdict(Grade.OK, "Redis answers.")


def _destination(destination: Destination, ae_title: str) -> Verdict:
    where = destination.shown_address
    try:
        return Verdict(Grade.OK, f"{where}: {echo(destination, ae_title)}.")
    except Refused as error:
        return Verdict(Grade.FAILED, f"{where}: {error}")
    except PacsaiError as error:
        fix = "See that it runs, that the address is right, and that no firewall is in the way."
        if destination.protocol is Protocol.DICOM:
            fix += f" It must accept the calling AE title {ae_title}."
        if destination.encrypted:
            fix += " tls.ca must have signed its certificate, and it must trust ours if it asks for one."
        return Verdict(Grade.FAILED, str(error), fix)
