"""The commands of the `train` extra."""

import contextlib
import tomllib
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pacsai.errors import PacsaiError
from pacsai.findings import Label

if TYPE_CHECKING:
    from pacsai.training.evaluation.report import Section

DataOption = Annotated[Path, typer.Option(help="A findings CSV, or a folder of tables.", exists=True)]
ReportOption = Annotated[
    Path, typer.Option(help="The folder for report.html and report.json.", file_okay=False)
]

#: A wider table is turned on its side, to fit a terminal.
MOST_COLUMNS = 6


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


@contextlib.contextmanager
def _train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise PacsaiError(
            f'This command needs {error.name}. From the source folder: pip install ".[train]"'
        ) from None


def _pairs(texts: Sequence[str] | None, option: str) -> dict[str, str]:
    if bad := [text for text in texts or () if "=" not in text]:
        raise typer.BadParameter(f"{bad[0]!r} is not NAME=VALUE.", param_hint=option)
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts or ())}


def _toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        # A shell has taken the quotes off.
        return text


def _show(sections: Sequence[Section], out: Path) -> None:
    """Each table in brief; the report has the intervals and the rows for each source."""
    from rich.console import Console
    from rich.table import Table

    from pacsai.training.evaluation.metrics import Estimate
    from pacsai.training.evaluation.report import cell_text

    console = Console(markup=False)
    for section in (section for section in sections if section.table):
        pooled = {name: row for name, row in section.table.items() if "all sources" in name} or section.table
        lines = [["", *section.columns]]
        for name, row in pooled.items():
            cells = (row.get(column) for column in section.columns)
            lines.append([name, *(cell_text(c.value if isinstance(c, Estimate) else c) for c in cells)])
        if len(section.columns) > MOST_COLUMNS:
            lines = [list(column) for column in zip(*lines, strict=True)]
        table = Table(*lines[0], title=str(section.title), title_justify="left")
        for line in lines[1:]:
            table.add_row(*line)
        console.print(table)
    console.print(f"Report: {out / 'report.html'}", soft_wrap=True)


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a built-in recipe such as default/global.")],
    data: DataOption,
    out: Annotated[
        Path, typer.Option(help="The run's folder. A run that is there is resumed.", file_okay=False)
    ],
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Overrides the recipe: NAME=VALUE.")
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=1, help="Runs with successive seeds, in OUT/1, OUT/2 and so on.")
    ] = 1,
    fine_tune: Annotated[
        bool, typer.Option(help="Starts from the same network's weights in --bundle.")
    ] = False,
    bundle: Annotated[
        Path | None, typer.Option(help="Outlines the lungs for a classifier. Default: the shipped one.")
    ] = None,
    workers: Annotated[
        int, typer.Option(min=0, help="Processes that load pictures. Use several with a GPU.")
    ] = 0,
) -> None:
    """Train one network from a recipe."""
    with _train_extra():
        from accelerate import PartialState

        from pacsai.training.data import Data
        from pacsai.training.memory import keep_freed_memory
        from pacsai.training.recipe import load_recipe
        from pacsai.training.runs import Run
        from pacsai.training.train import train as train_network

    first = load_recipe(
        recipe, {name: _toml_value(value) for name, value in _pairs(settings, "--set").items()}
    )
    tables = Data(data, bundle, cache=out.parent / ".lung-masks")
    keep_freed_memory()
    for repeat in range(repeats):
        run = Run(out / str(repeat + 1) if repeats > 1 else out)
        train_network(first.model_copy(update={"seed": first.seed + repeat}), tables, run, fine_tune, workers)
    # Several processes that exit with their group still open can hang.
    PartialState().wait_for_everyone()
    PartialState().destroy_process_group()


def export(
    data: DataOption,
    out: Annotated[Path, typer.Option(help="The bundle's folder.", file_okay=False)],
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Run folders. With none, --bundle is recalibrated.")
    ] = None,
    name: Annotated[str, typer.Option(help="Shown in every result.")] = "custom",
    version: str = "1",
    checkpoints: Annotated[
        int, typer.Option(min=1, help="Best checkpoints of each classifier to ensemble.")
    ] = 1,
    bundle: Annotated[
        Path | None, typer.Option(help="Gives what the runs lack. Default: the shipped one.")
    ] = None,
) -> None:
    """Write an ONNX bundle, calibrated on the validation split."""
    with _train_extra():
        from pacsai.training.data import Data
        from pacsai.training.export import export as export_bundle
        from pacsai.training.runs import Run

    written = export_bundle(
        [Run(folder) for folder in runs or ()], Data(data, bundle), out, name, version, checkpoints
    )
    for label, limits in written.manifest.thresholds.items():
        typer.echo(f"{label}: present from {limits.present_from:.2f}, absent under {limits.absent_below:.2f}")
    typer.echo(f"Bundle: {out}")


def evaluate(
    data: DataOption,
    out: ReportOption,
    bundle: Annotated[Path | None, typer.Option(help="Default: the shipped one.")] = None,
    split: Split = Split.TEST,
    run: Annotated[list[Path] | None, typer.Option(help="A run whose loss is plotted.", exists=True)] = None,
    audit: Annotated[bool, typer.Option(help="Also looks for shortcuts and unstable scores.")] = False,
    held_out: Annotated[
        list[str] | None, typer.Option(help="SOURCE=BUNDLE, for a bundle trained without it.")
    ] = None,
) -> None:
    """Measure a bundle through the serving code, and write one HTML report."""
    with _train_extra():
        from pacsai.inference.bundle import Bundle
        from pacsai.training.data import Data
        from pacsai.training.evaluate import evaluate as evaluate_bundle
        from pacsai.training.runs import Run

    unseen = {
        source.casefold(): Bundle.open(Path(path)) for source, path in _pairs(held_out, "--held-out").items()
    }
    runs = [Run(folder) for folder in run or ()]
    _show(evaluate_bundle(Bundle.open(bundle), Data(data, bundle), out, split, runs, audit, unseen), out)


def compare(
    evaluations: Annotated[
        list[Path], typer.Argument(help="Folders from `evaluate`. Equal bundle names are repeats.")
    ],
    out: ReportOption,
) -> None:
    """Test whether bundles differ: Wilcoxon, and Friedman with Nemenyi."""
    with _train_extra():
        from pacsai.training.compare import compare as compare_evaluations

    _show(compare_evaluations(evaluations, out), out)


def explain(
    images: Annotated[
        list[Path], typer.Argument(help="DICOM, PNG or JPEG files.", exists=True, dir_okay=False)
    ],
    out: ReportOption,
    bundle: Annotated[list[Path] | None, typer.Option(help="Repeat it to see bundles side by side.")] = None,
    label: Label = Label.PNEUMONIA,
    window: Annotated[int, typer.Option(min=1, max=320)] = 15,
    stride: Annotated[int, typer.Option(min=1)] = 8,
) -> None:
    """Show by occlusion which parts of a picture a score rests on."""
    if stride > window:
        raise typer.BadParameter("It cannot be larger than the window.", param_hint="--stride")
    with _train_extra():
        from pacsai.inference.bundle import Bundle
        from pacsai.training.explain import explain as explain_images

    bundles = [Bundle.open(folder) for folder in bundle] if bundle else [Bundle.open()]
    _show(explain_images(images, bundles, label, out, window, stride), out)
