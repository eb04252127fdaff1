"""From predictions to the report's tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacsai.findings import Call, Label
from pacsai.inference.bundle import Thresholds
from pacsai.training.evaluation import metrics

#: Cells by row name, then by column name.
Table = dict[str, dict[str, Any]]
ALL = "all sources"
MICRO = "micro average"


def by_source(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield ALL, frame
    if frame["source"].nunique() > 1:
        yield from ((str(source), part) for source, part in frame.groupby("source"))


def judged(frame: pd.DataFrame, thresholds: Mapping[Label, Thresholds]) -> pd.DataFrame:
    """One line for each analysed image and label whose truth is known, called at the G-mean threshold."""
    analysed = frame[frame["refusal"] == ""]
    return pd.concat(
        analysed[["patient", "source"]]
        .assign(label=str(label), truth=analysed[f"{label} truth"], score=analysed[str(label)])
        .assign(called=analysed[str(label)] >= limits.g_mean)
        for label, limits in thresholds.items()
    ).dropna()


def classification(cases: pd.DataFrame) -> dict[str, Table]:
    """A table for each label and for the micro average, with a row for each source."""
    groups = [*cases.groupby("label", sort=False), (MICRO, cases)]
    return {
        str(name): {source: _classified(part) for source, part in by_source(group)} for name, group in groups
    }


def _classified(cases: pd.DataFrame) -> dict[str, Any]:
    columns = [cases[name].to_numpy() for name in ("truth", "score", "called", "patient")]
    return {
        "Positive / negative": f"{cases.truth.sum():.0f} / {(1 - cases.truth).sum():.0f}",
        **metrics.classification(*columns),
        "Calibration error": metrics.calibration_error(*columns[:2]),
    }


def members(frame: pd.DataFrame) -> Table:
    """Each member's own AUC."""
    table: Table = {}
    for column in (name for name in frame if " by " in name):
        label, member = column.split(" by ")
        known = frame[[f"{label} truth", column, "patient"]].dropna()
        if len(known):
            truth, scores, patients = (known[name].to_numpy() for name in known)
            table.setdefault(member, {})[label] = metrics.classification(
                truth, scores, scores > 0.5, patients
            )["AUC"]
    return table


def calls(frame: pd.DataFrame, assessed: list[Label]) -> Table:
    """What a hospital would see. A refused image stays in the denominator."""
    kinds = np.select(
        [frame["covid19 truth"] == 1, frame["pneumonia truth"] == 1, frame["control truth"] == 1],
        ["COVID-19", "other pneumonia", "control"],
        "pneumonia unknown",
    )
    groups = [("all images", frame)] + [
        (f"{kind}: {source}", part)
        for kind, group in frame.groupby(kinds)
        for source, part in by_source(group)
    ]
    return {name: call_shares(part, assessed) for name, part in groups}


def call_shares(frame: pd.DataFrame, assessed: list[Label]) -> dict[str, Any]:
    made = frame.reindex(columns=[f"{label} call" for label in assessed])
    events = {
        f"{label} {call}": made[f"{label} call"] == call
        for label in assessed
        if label is not Label.CONTROL
        for call in (Call.PRESENT, Call.ABSENT)
    }
    events["Undetermined on a label"] = (made == Call.UNDETERMINED).any(axis=1)
    events["Refused"] = frame["refusal"] != ""
    return {"Images": len(frame)} | {
        name: metrics.mean(event, frame["patient"]) for name, event in events.items()
    }


def overlaps(frame: pd.DataFrame) -> Table:
    table: Table = {}
    for convention, group in frame.groupby("masks from") if "masks from" in frame else ():
        for source, part in by_source(group):
            row = table[f"{convention}: {source}"] = {"Images": len(part)}
            for column in part.columns.intersection(
                ["lung dice", "opacity dice", "if all lung were opaque", "peak inside"]
            ):
                known = part.dropna(subset=column)
                row[column.capitalize()] = metrics.mean(known[column], known["patient"])
    return table


def refusals(groups: Mapping[str, pd.DataFrame]) -> Table:
    return {
        f"{name}: {source}": {
            "Images": len(part),
            "Refused": metrics.mean(part["refusal"] != "", part["patient"]),
            "Sides withheld": int(part["sides withheld"].eq(True).sum()) if "sides withheld" in part else 0,
            "Reasons": ", ".join(f"{code} {n}" for code, n in part["refusal"].value_counts().items() if code),
        }
        for name, frame in groups.items()
        if len(frame)
        for source, part in by_source(frame)
    }
