"""`pacsai analyze`: files or folders, with no server."""

import json
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pacsai.cli.options import Config
from pacsai.config.kinds import DEFAULT_KINDS, ResultKind
from pacsai.errors import PacsaiError, Status

if TYPE_CHECKING:
    from rich.table import Table

    from pacsai.batch.pool import Record

STYLES = {"present": "bold dark_orange", "undetermined": "yellow", "absent": ""}
STATUS_WORDS = {Status.ANALYZED: "analysed", Status.NOT_ANALYZED: "not analysed", Status.FAILED: "failed"}


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def analyze(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="DICOM files, or folders of them.", readable=False)
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the DICOM results here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line for each file.")] = False,
    bundle: Annotated[
        Path | None, Option(metavar="DIR", help="A model bundle.", show_default="the shipped one")
    ] = None,
    device: Annotated[Device | None, Option(help="Where the networks run.", show_default="auto")] = None,
    kinds: Annotated[
        list[ResultKind] | None,
        Option(
            "--kind",
            help="A kind of result for --out. Repeat it for several.",
            show_default="sr, seg, lungs, heatmap",
        ),
    ] = None,
    config: Config = None,
) -> None:
    """Analyse DICOM files or folders. Exits with 1 if any file failed."""
    from pacsai.batch.files import find
    from pacsai.batch.pool import Pool, Task

    files = find(paths, out)
    if out:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PacsaiError(f"cannot make the folder {out}: {error.strerror}") from None
    task = Task(config, bundle, device and device.value, out, frozenset(kinds or DEFAULT_KINDS))
    with Pool(task, files) as pool:
        # Imported while the children load the networks.
        from rich import progress
        from rich.console import Console

        from pacsai.results import wording

        notes, screen = Console(stderr=True, markup=False, highlight=False, soft_wrap=True), Console()
        ready = pool.ready()
        notes.print(f"Model {ready.model} on {ready.device}")
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        # JSON lines on a terminal are their own sign of progress, and would tear the bar.
        hidden = not notes.is_terminal or (as_json and screen.is_terminal)
        records = []
        with progress.Progress(
            *columns, console=notes, transient=True, redirect_stdout=False, disable=hidden
        ) as bar:
            for record in bar.track(pool.records(), total=len(files)):
                records.append(record)
                if as_json:
                    print(json.dumps(record), flush=True)

    if not as_json:
        screen.print(_table(records))
    counts = Counter(record["status"] for record in records)
    tally = ", ".join(f"{counts[status]} {word}" for status, word in STATUS_WORDS.items() if counts[status])
    where = f" Results are in {out}." if any(record["outputs"] for record in records) else ""
    notes.print(f"{tally}.{where} {wording.DISCLAIMER}.")
    if counts[Status.FAILED]:
        raise Exit(1)


def _table(records: Iterable[Record]) -> Table:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from pacsai.findings import Finding
    from pacsai.results import wording

    def cell(finding: Finding) -> Text:
        score = (
            ""
            if finding.probability is None
            else f" {wording.number(finding.probability, finding.threshold)}"
        )
        return Text(wording.call_text(finding) + score, STYLES[finding.call])

    scores = (Column(wording.NAMES[label]) for label in wording.SHOWN)
    table = Table(Column("File", overflow="fold"), *scores, "Result", box=box.SIMPLE_HEAD, pad_edge=False)
    for record in records:
        # A file's name can hold anything, escape codes included.
        name = Text("".join(each if each.isprintable() else "?" for each in record["input"]))
        if findings := record["findings"]:
            corrected = "".join(f" (corrected: {each})" for each in record["corrections"])
            cells = (cell(Finding(**findings[label])) for label in wording.SHOWN)
            table.add_row(name, *cells, Text(record["summary"] + corrected))
        else:
            verdict = STATUS_WORDS[record["status"]].capitalize()
            style = "red" if record["status"] is Status.FAILED else "medium_purple1"
            table.add_row(name, "-", "-", Text.assemble((f"{verdict}. ", style), record["reason"]))
    return table
