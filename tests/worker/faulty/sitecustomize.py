"""On the path of a node under test, this makes the worker's decoder misbehave by patient id."""

import os
import signal
import sys
import time

if "pacsai.worker.process" in sys.orig_argv:
    from pacsai import pipeline

    read_frame = pipeline.read_frame

    def misbehave(path, header, **options):
        tried = path.with_name("tried")
        first_try = not tried.exists()
        tried.touch()
        if header.patient_id == "CRASH":
            os.kill(os.getpid(), signal.SIGSEGV)
        if header.patient_id == "RAISE":
            raise ValueError("Secret" + "^Name")
        if header.patient_id in ("HANG", "GREEDY") and first_try:
            _held = b"x" * (400 << 20) if header.patient_id == "GREEDY" else None
            time.sleep(600)
        if header.patient_id == "SLOW":
            # Until the node has been told to stop.
            signal.pause()
        return read_frame(path, header, **options)

    pipeline.read_frame = misbehave
