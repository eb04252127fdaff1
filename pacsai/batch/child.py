"""What one of the pool's processes does, until its parent closes the pipe."""

import gc
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path

import cv2

from pacsai import pipeline
from pacsai.batch.files import results_folder
from pacsai.batch.pool import Ready, Record, Task, plain_record
from pacsai.config.settings import load_settings
from pacsai.errors import PacsaiError
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.results import wording


def serve(pipe: Connection) -> None:
    task: Task = pipe.recv()
    settings = load_settings(task.config, bundle=task.bundle, worker=task.device and {"device": task.device})
    threads = settings.worker.threads or task.threads
    cv2.setNumThreads(threads or -1)
    analyser = Analyser(Bundle.open(settings.bundle), settings.worker.device, threads)
    model = analyser.bundle.identity
    pipe.send(Ready(analyser.device, wording.model_line(model), settings.worker.timeout_seconds))
    gc.freeze()
    gc.enable()
    while True:
        files, refusal = pipe.recv()
        requests = [pipeline.Request(file, task.kinds if task.out else ()) for file in files]
        if refusal:
            outcomes = [pipeline.refuse(request, refusal, model, settings.rules) for request in requests]
        else:
            outcomes = pipeline.analyse(requests, analyser, settings.rules)
        pairs = zip(files, outcomes, strict=True)
        pipe.send([_record(file, outcome, task.out) | {"device": analyser.device} for file, outcome in pairs])


def _record(file: Path, outcome: pipeline.Outcome, out: Path | None) -> Record:
    record = plain_record(file, outcome.status, outcome.code, outcome.reason)
    if out:
        record["outputs"] = _write(outcome, results_folder(out, file))
    if reading := outcome.reading:
        record |= {
            "findings": {label: asdict(finding) for label, finding in reading.findings.items()},
            "summary": wording.headline(reading.findings),
            "corrections": list(reading.corrections),
            "sides_known": reading.sides_known,
            "opacity": {
                wording.lung_name(side, reading.sides_known).lower(): asdict(lung)
                for side, lung in (reading.opacity or {}).items()
            },
            "model": asdict(reading.model),
        }
    return record


def _write(outcome: pipeline.Outcome, folder: Path) -> list[str]:
    from pacsai.results.build import FORMS

    try:
        # An earlier run's heatmap must not stay beside this run's "not analysed".
        for form in FORMS.values():
            (folder / form.filename).unlink(missing_ok=True)
        for result in outcome.results:
            folder.mkdir(exist_ok=True)
            partial = folder / ".partial"
            partial.write_bytes(result.data)
            partial.replace(folder / result.filename)
    except OSError as error:
        raise PacsaiError(f"cannot write to {folder}: {error.strerror}") from None
    return [str(folder / result.filename) for result in outcome.results]
