"""Starts one of the pool's processes. Most of the time that one file takes is spent here, on imports."""

import gc
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from pacsai import logs
from pacsai.errors import PacsaiError


def main() -> None:
    # Ctrl-C is the parent's to handle, and a core file would hold patients' images.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logs.configure("warning")
    # Loading makes no garbage. `serve` turns the collector on again.
    gc.disable()
    # pydicom imports these if it can, only to download its sample files.
    sys.modules.update(requests=None, tqdm=None)  # type: ignore[call-overload]
    from pacsai.batch.child import serve

    with Connection(int(sys.argv[1])) as pipe, suppress(EOFError, ConnectionError):
        try:
            serve(pipe)
        except PacsaiError as error:
            pipe.send(PacsaiError(str(error)))


if __name__ == "__main__":
    main()
