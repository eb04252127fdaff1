"""The files: one folder for each image, with its source, results and previews."""

import errno
import fcntl
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from pacsai.storage.database import StorageError

FORMAT = 1
SOURCE = "source.dcm"
PREVIEW = "preview.jpg"
LUNGS = "lungs.png"
HEATMAP = "heatmap.png"
PENDING = ".pending"

#: No transfer or commit takes this long.
ABANDONED_SECONDS = 3600


def private(path: str, flags: int) -> int:
    """An `opener` for files that only the service's user may read."""
    return os.open(path, flags, 0o600)


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, it does not take what this user cannot reach for missing."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    except OSError as error:
        raise StorageError(f"Cannot reach {path}: {error.strerror}. Run as the service's user.") from None
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spool:
    def __init__(self, root: Path, reserve_bytes: int = 0) -> None:
        self.root = root
        self._reserve_bytes = reserve_bytes
        self._held = ExitStack()
        root.mkdir(mode=0o700, exist_ok=True)
        #: Ties the spool to its database.
        self.identity = self._read_format()

    def _read_format(self) -> str:
        path = self.root / "format.json"
        if not exists(path):
            for name in ("incoming", "images", *(f"images/{shard:02x}" for shard in range(256))):
                (self.root / name).mkdir(mode=0o700, exist_ok=True)
            draft = self.root / "incoming" / secrets.token_hex(16)
            with open(draft, "w", opener=private) as file:
                json.dump({"format": FORMAT, "identity": secrets.token_hex(16)}, file)
            sync(draft)
            # Unlike a rename, a link cannot replace the file of a process that started at the same moment.
            with suppress(FileExistsError):
                path.hardlink_to(draft)
            draft.unlink()
            for folder in (self.root / "images", self.root, self.root.parent):
                sync(folder)
        try:
            found = json.loads(path.read_text())
            if found["format"] > FORMAT:
                raise StorageError(
                    f"{self.root} has spool format {found['format']}, from a newer pacsai; "
                    f"this one reads up to {FORMAT}. Upgrade pacsai, or restore a backup."
                )
            return str(found["identity"])
        except ValueError, KeyError, TypeError:
            raise StorageError(f"{path} is damaged. Restore it from a backup.") from None

    @cached_property
    def incoming(self) -> Path:
        """This process's folder for partial files. Its lock tells the sweeper that the process lives."""
        folder = self.root / "incoming" / secrets.token_hex(8)
        folder.mkdir(mode=0o700)
        lock = self._held.enter_context(open(folder / "new", "w", opener=private))  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "new").rename(folder / "lock")
        return folder

    def close(self) -> None:
        self._held.close()

    def has_room(self, share_of_reserve: float = 1) -> bool:
        return shutil.disk_usage(self.root).free > share_of_reserve * self._reserve_bytes

    def require_room(self, share_of_reserve: float = 1) -> None:
        if not self.has_room(share_of_reserve):
            raise OSError(errno.ENOSPC, "the disk is full")

    def folder(self, name: str) -> Path:
        return self.root / "images" / name[:2] / name

    def file(self, folder: str, name: str) -> Path:
        return self.folder(folder) / name

    def source(self, folder: str) -> Path:
        return self.file(folder, SOURCE)

    @contextmanager
    def admit(self, path: Path) -> Iterator[str]:
        """Moves a file durably into a new folder, whose name the caller then commits to the database."""
        name = secrets.token_hex(16)
        folder = self.folder(name)
        with self.pending(name):
            folder.mkdir(mode=0o700)
            sync(path)
            path.rename(folder / SOURCE)
            sync(folder)
            sync(folder.parent)
            yield name

    @contextmanager
    def pending(self, folder: str) -> Iterator[None]:
        """Until the block ends well, a marker tells the sweeper that the folder may have no row."""
        marker = self.incoming / f"{folder}{PENDING}"
        marker.touch(mode=0o600)
        yield
        marker.unlink(missing_ok=True)

    def save(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Durably writes files under new names. Nothing reads them before a row names them."""
        # The last half of the reserve is the database's: without it, retention could free nothing.
        self.require_room(0.5)
        for name, content in files.items():
            with open(self.file(folder, name), "xb", opener=private) as file:
                file.write(content)
        # All are written before any is synced, so that one journal commit serves them all.
        for name in files:
            sync(self.file(folder, name))
        sync(self.folder(folder))

    def replace(self, folder: str, name: str, content: bytes) -> None:
        """Writes a file that is read by its name, and that we can bear to lose."""
        draft = self.incoming / secrets.token_hex(16)
        try:
            with open(draft, "wb", opener=private) as file:
                file.write(content)
            draft.rename(self.file(folder, name))
        finally:
            draft.unlink(missing_ok=True)

    def uncache_source(self, folder: str) -> None:
        """It is seldom read again, so its pages are better spent on the next image and on the database."""
        if sys.platform == "linux":
            with suppress(FileNotFoundError), self.source(folder).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder(folder))

    def abandoned(self) -> Iterator[Path]:
        """Partial files and markers that no one is working on. The caller removes each."""
        for folder in (self.root / "incoming").glob("*/"):
            with suppress(FileNotFoundError):
                if folder != self.__dict__.get("incoming") and _owner_is_dead(folder):
                    yield from [path for path in folder.iterdir() if path.name != "lock"]
                    shutil.rmtree(folder)
                else:
                    yield from [path for path in folder.iterdir() if path.name != "lock" and _is_old(path)]


def _is_old(path: Path) -> bool:
    return path.stat().st_mtime < time.time() - ABANDONED_SECONDS


def _owner_is_dead(folder: Path) -> bool:
    try:
        with (folder / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        return _is_old(folder)
    return True
