"""`pacsai backfill`: analyse studies from before the node was there."""

from contextlib import closing
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pacsai.cli.options import Config, DatabaseUrl, DataDir
from pacsai.errors import PacsaiError

if TYPE_CHECKING:
    from pacsai.network.backfill.job import Tally

_DATE_FORMS = ["%Y-%m-%d", "%Y%m%d"]


class Method(StrEnum):
    GET = "get"
    MOVE = "move"


def backfill(
    source: Annotated[str, typer.Argument(help="AET@HOST:PORT, a DICOMweb URL, or a destination's name.")],
    since: Annotated[
        datetime | None, typer.Option(formats=_DATE_FORMS, metavar="YYYY-MM-DD", help="The first study date.")
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(formats=_DATE_FORMS, metavar="YYYY-MM-DD", help="The last one.", show_default="today"),
    ] = None,
    accession: Annotated[list[str] | None, typer.Option(metavar="NUMBER", help="May be repeated.")] = None,
    accessions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One accession number on each line.")
    ] = None,
    method: Annotated[Method, typer.Option(help="C-GET, or C-MOVE to the running node.")] = Method.GET,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the studies and fetch nothing.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Also fetch what an earlier run fetched.")] = False,
    max_queued: Annotated[int, typer.Option(min=1, help="Pause while this many await analysis.")] = 500,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="AET@HOST:PORT", help="As given to `pacsai serve`.")
    ] = None,
    ae_title: Annotated[str | None, typer.Option(help="As given to `pacsai serve`.")] = None,
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Fetch past chest studies from a PACS, to be analysed after live images. Run it again to resume."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from pacsai.config.settings import load_settings
    from pacsai.network.backfill import selection
    from pacsai.network.backfill.job import Backfill
    from pacsai.storage import audit
    from pacsai.storage.store import Store

    numbers = [number.strip() for number in accession or ()] + (_lines(accessions) if accessions else [])
    if bool(numbers) == bool(since) or (until and not since):
        raise PacsaiError("Choose the studies with either --since (and --until), or accession numbers.")
    last = until.date() if until else date.today()
    if since and since.date() > last:
        raise PacsaiError(f"--since is after {last}.")
    settings = load_settings(config, data_dir=data_dir, database=database, send_to=send_to, ae_title=ae_title)
    console = Console(stderr=True)
    with Store.open(settings) as store:
        job = Backfill(settings, store, source, move=method is Method.MOVE)
        with closing(job.archive) as archive:
            with console.status("Searching"):
                if since:
                    found = list(selection.studies_between(archive, since.date(), last))
                else:
                    matches = [selection.studies_with(archive, each) for each in numbers]
                    found = [study for match in matches for study in match]
                    if unknown := matches.count([]):
                        typer.echo(
                            f"The archive does not know {unknown} of {len(numbers)} accession numbers."
                        )
            studies = selection.radiographic(found, settings.rules)
            typer.echo(f"Studies found: {len(found)}. Those that may hold a radiograph: {len(studies)}.")
            if method is Method.GET:
                typer.echo(f"Results go to: {', '.join(job.destinations) or 'the dashboard only'}.")
            if dry_run or not studies:
                return
            with store.db.write() as session:
                audit.record(
                    session, audit.COMMAND_LINE, "began a backfill", detail=f"{len(studies)} studies"
                )
            try:
                with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
                    task = bar.add_task("Fetching", total=len(studies))
                    job.fetch(
                        studies,
                        again,
                        max_queued,
                        lambda done, doing: bar.update(task, completed=done, description=doing),
                    )
            finally:
                _summarise(job.tally)
    if job.tally.failures:
        raise PacsaiError("Some studies were not fetched. Run the same command again to retry them.")


def _lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise PacsaiError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PacsaiError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return [line.strip() for line in lines if line.strip()]


def _summarise(tally: Tally) -> None:
    typer.echo(
        f"Studies fetched: {tally.studies} ({tally.images} images). Fetched before: {tally.fetched_before}. "
        f"Without a chest radiograph: {tally.without_chest}. Failed: {tally.failures.total()}."
    )
    for reason, count in tally.failures.most_common(5):
        typer.echo(f"  {count} × {reason}")
