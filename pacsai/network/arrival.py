"""An object on its way in by any protocol, and the status that its sender is told."""

import io
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from pacsai.errors import Unreadable
from pacsai.intake import Incoming, Intake, Origin, OutOfResources, Receipt
from pacsai.radiograph.header import read_header

log = logging.getLogger(__name__)


class StoreStatus(IntEnum):
    """PS3.4 B.2.3. STOW-RS uses the same numbers."""

    SUCCESS = 0x0000
    PROCESSING_FAILURE = 0x0110
    OUT_OF_RESOURCES = 0xA700
    DOES_NOT_MATCH = 0xA900
    CANNOT_UNDERSTAND = 0xC000


@dataclass(frozen=True)
class Answer:
    status: StoreStatus
    #: Why it was refused. Holds no patient data.
    comment: str = ""
    receipt: Receipt | None = None


class Arrival(io.BytesIO):
    """Streams to the spool, and never raises: a fault waits until the sender is ready to hear of it.

    It holds nothing in memory. It is a BytesIO because pynetdicom accepts no other kind of data set.
    """

    def __init__(self, intake: Intake, origin: Origin) -> None:
        super().__init__()
        self.size = 0
        self._intake = intake
        self._origin = origin
        self._refusal: Answer | None = None
        self._incoming: Incoming | None = None
        try:
            self._incoming = intake.begin()
        except Exception as error:
            self.refuse(error)

    def write(self, block: Any) -> int:
        self.size += len(block)
        if self._incoming and not self._refusal:
            try:
                self._incoming.write(block)
            except Exception as error:
                self.refuse(error)
        return len(block)

    def admit(self, only_study: str | None = None) -> Answer:
        """Success means that the file and its job are on disk."""
        if self._refusal:
            return self._refusal
        assert self._incoming
        try:
            if only_study and _study_of(self._incoming) != only_study:
                raise _OtherStudy("It belongs to another study than the one in the URL.")
            return Answer(StoreStatus.SUCCESS, receipt=self._intake.admit(self._incoming, self._origin))
        except Exception as error:
            return self.refuse(error)

    def refuse(self, error: Exception) -> Answer:
        self.discard()
        if isinstance(error, OutOfResources):
            self._refusal = Answer(StoreStatus.OUT_OF_RESOURCES, str(error))
        elif isinstance(error, _OtherStudy):
            self._refusal = Answer(StoreStatus.DOES_NOT_MATCH, str(error))
        elif isinstance(error, Unreadable):
            self._refusal = Answer(StoreStatus.CANNOT_UNDERSTAND, str(error))
        else:
            # An unforeseen exception's text could quote the header.
            self._refusal = Answer(StoreStatus.PROCESSING_FAILURE, f"Internal error: {type(error).__name__}")
        log.warning("Refused an object from %r: %s", self._origin.caller, self._refusal.comment)
        return self._refusal

    def discard(self) -> None:
        """Removes the partial file, if there still is one."""
        if self._incoming:
            self._incoming.discard()


def receive(
    intake: Intake, origin: Origin, blocks: Iterable[bytes | memoryview], only_study: str | None = None
) -> Answer:
    """Raises only what `blocks` raises, and then leaves no file behind."""
    arrival = Arrival(intake, origin)
    try:
        for block in blocks:
            arrival.write(block)
        return arrival.admit(only_study)
    finally:
        arrival.discard()


def _study_of(incoming: Incoming) -> str:
    incoming.file.flush()
    return read_header(incoming.path).study_uid


class _OtherStudy(Exception):
    pass
