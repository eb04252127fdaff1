"""How numbers, times and states are written on a page."""

from datetime import datetime

from flask import g
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from rich.filesize import decimal

from pacsai.config.kinds import ResultKind
from pacsai.dashboard import charts
from pacsai.findings import Call
from pacsai.results import palette, wording
from pacsai.storage.base import now
from pacsai.storage.schema import State, Via
from pacsai.storage.users import MIN_PASSWORD, Role

NOTHING = "–"
STATES = {
    State.QUEUED: "Waiting",
    State.RUNNING: "Being analysed",
    State.ANALYZED: "Analysed",
    State.NOT_ANALYZED: wording.NOT_ANALYSED,
    State.SKIPPED: "Skipped",
    State.FAILED: "Failed",
}
WAYS_IN = {Via.DIMSE: "C-STORE", Via.STOW: "STOW-RS", Via.UPLOAD: "upload", Via.BACKFILL: "backfill"}
RESULT_NAMES = {
    ResultKind.SR: "Report (SR)",
    ResultKind.SEG: "Segmentation",
    ResultKind.LUNGS: "Lung capture",
    ResultKind.HEATMAP: "Heatmap capture",
    ResultKind.GSPS: "Presentation state",
    ResultKind.SR_3D: "Report (3D SR)",
    ResultKind.PDF: "Report (PDF)",
    ResultKind.NOTICE: "Notice capture",
}
REANALYSIS_WARNING = "The new results go to the same destinations, beside the ones already sent. Go on?"


def install(templates: Environment) -> None:
    templates.undefined = StrictUndefined
    templates.trim_blocks = templates.lstrip_blocks = True
    for each in (duration, ago, moment, day, percent, thousands, counted, person, sentence):
        templates.filters[each.__name__] = each
        templates.globals[each.__name__] = each
    templates.filters["size"] = decimal
    templates.globals.update(
        is_administrator=lambda: g.user.role is Role.ADMINISTRATOR,
        wording=wording,
        palette=palette,
        charts=charts,
        Call=Call,
        Role=Role,
        STATES=STATES,
        WAYS_IN=WAYS_IN,
        RESULT_NAMES=RESULT_NAMES,
        REANALYSIS_WARNING=REANALYSIS_WARNING,
        NOTHING=NOTHING,
        MIN_PASSWORD=MIN_PASSWORD,
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for unit, length, limit in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48)):
        if (amount := seconds / length) < limit:
            return f"{amount:.2g} {unit}" if amount < 10 else f"{amount:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"


def ago(then: datetime | None) -> str:
    if then is None:
        return "never"
    seconds = (now() - then).total_seconds()
    return "just now" if seconds < 5 else f"{duration(round(seconds))} ago"


def moment(then: datetime, precision: str = "minute") -> Markup:
    """In UTC, until the page's script rewrites it in the reader's own zone."""
    template = Markup('<time class="nowrap" data-time="{}" data-format="{}">{} UTC</time>')
    return template.format(then.isoformat(timespec="seconds"), precision, f"{then:%Y-%m-%d %H:%M}")


def day(dicom_date: str) -> str:
    return f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}" if dicom_date else NOTHING


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return NOTHING
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def thousands(number: float) -> str:
    return f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def person(dicom_name: str) -> str:
    """Family name first. Each way of writing the name is kept."""
    forms = []
    for form in dicom_name.split("="):
        family, _, rest = form.partition("^")
        forms.append(", ".join(filter(None, (family, " ".join(rest.replace("^", " ").split())))))
    return " / ".join(filter(None, forms)) or "(no name)"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
