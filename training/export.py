"""Writes a bundle from training runs."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.progress import track

from pacsai.errors import PacsaiError
from pacsai.inference.bundle import MANIFEST, NAME_PATTERN, Bundle, KnownAnswer, Manifest, Member, NetworkFile
from pacsai.inference.cuda_graph import dequantised
from pacsai.inference.runtime import Session
from pacsai.training.calibrate import calibrate
from pacsai.training.data import Data
from pacsai.training.networks.backbone import architecture
from pacsai.training.networks.classifiers import Classifier
from pacsai.training.quantise import quantise
from pacsai.training.runs import Run
from pacsai.training.tasks import TASKS

STAGES = ("gate", "localiser", "segmenter")
QUANTISATION_EXAMPLES = 200


def export(
    runs: Sequence[Run], data: Data, out: Path, name: str, version: str, checkpoints: int = 1
) -> Bundle:
    """Takes what the runs lack from the bundle that `data` names, so with no runs this only recalibrates.

    Each of a classifier run's best `checkpoints` becomes a member. `out` changes only if all goes well.
    """
    for text in (name, version):
        if not re.fullmatch(NAME_PATTERN, text):
            raise PacsaiError(
                f"{text!r} cannot name a bundle. Use up to 48 letters, digits, dots and dashes."
            )
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        parts: dict[str, Any] = {}
        members: list[Member] = []
        for run in track(runs, "Exporting", transient=True):
            kind = run.recipe.network
            if kind in parts:
                raise PacsaiError(f"{run.folder} is a second {kind}. A bundle has one.")
            if kind in STAGES:
                parts[kind] = _write_network(run, 0, data, draft, kind)
                continue
            for rank in range(min(checkpoints, len(run.checkpoints()))):
                taken = sum(member.name.startswith(kind) for member in members)
                member = _write_network(run, rank, data, draft, f"{kind}-{taken + 1}" if taken else kind)
                assert isinstance(member, Member)
                members.append(member)
        earlier = None if members else data.bundle.manifest
        if len(parts) < len(STAGES) or not members:
            base = data.bundle
            borrowed = {stage: getattr(base.manifest, stage) for stage in STAGES if stage not in parts}
            for network in [*borrowed.values(), *([] if members else base.manifest.members)]:
                shutil.copyfile(base.directory / network.file, draft / network.file)
            parts, members = parts | borrowed, members or base.manifest.members
        if len({member.framing for member in members}) > 1:
            raise PacsaiError(
                "The members of one bundle must share their framing, or their maps would not line up."
            )
        manifest = Manifest(name=name, version=version, members=members, **parts)
        write_manifest(manifest, draft)
        left_out = {source.casefold() for run in runs for source in run.recipe.without}
        write_manifest(calibrate(Bundle.open(draft), data, earlier, left_out), draft)
        out.mkdir(parents=True, exist_ok=True)
        for file in draft.iterdir():
            shutil.copyfile(file, out / file.name)
    return Bundle.open(out)


def write_manifest(manifest: Manifest, folder: Path) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")


def _write_network(run: Run, rank: int, data: Data, folder: Path, name: str) -> NetworkFile:
    recipe, network = run.recipe, run.network(rank)
    graph = quantise(
        network, recipe.size, TASKS[recipe.network](recipe, data).examples(QUANTISATION_EXAMPLES)
    )
    (folder / f"{name}.onnx").write_bytes(graph)
    stored, derived = (
        Session(g, recipe.size).answer() for g in (graph, dequantised(graph).SerializeToString())
    )
    file = NetworkFile(
        file=f"{name}.onnx",
        sha256=hashlib.sha256(graph).hexdigest(),
        architecture=architecture(network),
        size=recipe.size,
        known_answer=KnownAnswer(stored=stored, derived=derived),
    )
    if not isinstance(network, Classifier):
        return file
    return Member(
        **dict(file),
        name=name,
        labels=list(network.labels),
        normalisation=recipe.normalisation,
        framing=recipe.framing,
    )
