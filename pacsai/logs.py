"""Logging that holds no patient data."""

import logging
import threading
import traceback
import warnings
from typing import Any

from pacsai.errors import PacsaiError

#: These quote header values in their messages.
SILENCED = ("pydicom", "pynetdicom", "highdicom", "dicomweb_client", "urllib3")


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """A library's exception may quote the value that it choked on, so only our own are spelled out."""
        _, error, frames = ei
        text = f": {error}" if isinstance(error, PacsaiError | OSError) else ""
        return f"{''.join(traceback.format_tb(frames))}{type(error).__name__}{text}"


def configure(level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("pacsai").setLevel(level.upper())
    for name in SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore")
    threading.excepthook = lambda fault: logging.getLogger("pacsai").error(
        "A thread failed", exc_info=fault.exc_value
    )
