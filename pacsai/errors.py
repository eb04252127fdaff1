"""Errors that a person is meant to read. Their text never holds patient data."""

from enum import StrEnum


class PacsaiError(Exception):
    """A fault with a known cause, shown without a traceback."""


class BundleError(PacsaiError):
    """A model bundle is missing, damaged, too new, or gives the wrong known answer."""


class DeviceError(PacsaiError):
    """The demanded compute device cannot be used."""


class Status(StrEnum):
    ANALYZED = "analyzed"
    NOT_ANALYZED = "not_analyzed"
    FAILED = "failed"


class Refusal(PacsaiError):
    """An input that gets a named reason in place of a score.

    `code` is a stable snake_case name, fit for a metric label. The message is a sentence for a radiologist.
    """

    status = Status.NOT_ANALYZED
    #: Whether the PACS is told, with an SR and a capture.
    reported = True

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class NotForUs(Refusal):
    """The rest of a routed study: laterals, other body parts, reports. Recorded and skipped quietly."""

    reported = False


class Unsuitable(Refusal):
    """Looks meant for us but cannot be judged: a child, cut-off lungs."""


class Unreadable(Refusal):
    """Not DICOM, truncated, undecodable or past a limit. Trying again would not help."""

    status = Status.FAILED
