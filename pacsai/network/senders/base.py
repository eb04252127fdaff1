"""What every sender does, and how it fails. The exception's class decides what happens next.

A peer's own words can name the patient, so an error quotes only its status codes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pacsai.config.destinations import Destination
from pacsai.errors import PacsaiError

#: No acknowledgement of one object or message comes near this.
MAX_REPLY_BYTES = 1024 * 1024


class DeliveryError(PacsaiError):
    pass


class Unreachable(DeliveryError):
    """The destination takes nothing at present. Everything waits for it, however long that takes."""


class Deferred(DeliveryError):
    """This one was not taken, but may be later. The others go ahead of it."""


class Refused(DeliveryError):
    """This one will not be taken. It is shown as failed until someone resends it."""


@dataclass(frozen=True)
class StoredObject:
    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str


class Sender[Content](ABC):
    """Connects when first used and stays connected until `close`, after which it can be used again."""

    def __init__(self, destination: Destination, ae_title: str) -> None:
        self.destination = destination
        self.ae_title = ae_title

    @abstractmethod
    def send(self, content: Content) -> None:
        """Returns only when the peer has said that it has the content."""

    @abstractmethod
    def echo(self) -> str: ...

    @abstractmethod
    def close(self) -> None: ...
