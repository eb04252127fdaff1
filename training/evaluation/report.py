"""Writes sections of tables and figures as one self-contained HTML page, with a JSON twin."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from pacsai.training.evaluation.figures import Table

TEMPLATES = Path(__file__).parents[1] / "templates"


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    table: Table = field(default_factory=dict)
    figure: Figure | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.table.values() for column in row))


def cell_text(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def write_report(folder: Path, title: str, facts: dict[str, str], sections: Sequence[Section]) -> Path:
    sections = [section for section in sections if section.table or section.figure]
    environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True)
    environment.filters |= {"cell": cell_text, "png": _png}
    folder.mkdir(parents=True, exist_ok=True)
    page = folder / "report.html"
    page.write_text(
        environment.get_template("report.html").render(title=title, facts=facts, sections=sections), "utf-8"
    )
    tables = {section.title: section.table for section in sections if section.table}
    (folder / "report.json").write_text(json.dumps({"facts": facts, "tables": tables}, indent=1), "utf-8")
    return page


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return base64.b64encode(buffer.getvalue()).decode()
