"""The text beside the picture in a capture, which lets the capture stand alone."""

import numpy as np

from pacsai.findings import Call, Finding, Label, ModelIdentity, Reading, Side, Zone
from pacsai.results import palette, wording
from pacsai.results.canvas import Rgb, block, line_height, wrap, write
from pacsai.results.palette import MUTED, RAISED, TEXT, Colour

WIDTH, HEIGHT = 424, 832
LEFT, RIGHT = 24, WIDTH - 24
SPAN = RIGHT - LEFT
LEGEND_TOP = HEIGHT - 140


class Panel:
    """Written from the top down. The legend and the model's name have fixed places at the bottom."""

    def __init__(self, model: ModelIdentity) -> None:
        self.pixels = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        block(self.pixels, 0, 0, WIDTH, HEIGHT, palette.BACKGROUND)
        block(self.pixels, 0, 0, WIDTH, 48, RAISED)
        write(self.pixels, LEFT, 12, wording.DISCLAIMER, 19, bold=True, background=RAISED)
        block(self.pixels, LEFT, HEIGHT - 58, SPAN, 1, RAISED)
        write(self.pixels, LEFT, HEIGHT - 50, wording.model_line(model), 14, MUTED)
        write(self.pixels, LEFT, HEIGHT - 30, wording.RESEARCH_ONLY, 14, MUTED)
        self.y = 68

    def paragraph(
        self, text: str, size: int, colour: Colour = TEXT, indent: int = 0, bold: bool = False
    ) -> None:
        for line in wrap(text, size, SPAN - indent):
            write(self.pixels, LEFT + indent, self.y, line, size, colour, bold=bold)
            self.y += line_height(size)

    def headline(self, title: str, caveat: str, accent: Colour) -> None:
        top = self.y
        self.paragraph(title, 27, accent, indent=18, bold=True)
        self.y += 2
        self.paragraph(caveat, 17, indent=18)
        block(self.pixels, LEFT, top + 4, 5, self.y - top - 4, accent)
        self.y += 26

    def finding(self, label: Label, finding: Finding) -> None:
        colour = palette.CALL_COLOURS[finding.call] if finding.assessed else MUTED
        write(self.pixels, LEFT, self.y, wording.NAMES[label], 18)
        write(
            self.pixels,
            RIGHT,
            self.y,
            wording.call_text(finding).capitalize(),
            18,
            colour,
            "right",
            bold=True,
        )
        self.y += 32
        if finding.probability is not None and finding.threshold is not None:
            self._gauge(finding.probability, finding.absent_below or 0.0, finding.threshold, colour)
            probability, *limits = wording.score_parts(finding)
            write(self.pixels, LEFT, self.y + 19, probability.capitalize(), 16)
            for row, limit in enumerate(limits):
                write(self.pixels, RIGHT, self.y + 20 + 17 * row, limit, 14, MUTED, "right")
            self.y += 30 + 17 * len(limits)
        self.y += 10

    def _gauge(self, probability: float, absent_below: float, threshold: float, colour: Colour) -> None:
        """A scale from 0 to 1 with its absent, undetermined and present stretches."""
        for start, grey in ((0.0, RAISED), (absent_below, (78, 88, 102)), (threshold, (122, 133, 148))):
            x = round(start * SPAN)
            block(self.pixels, LEFT + x, self.y + 2, SPAN - x, 8, grey)
        x = LEFT + round(probability * (SPAN - 6))
        block(self.pixels, x - 2, self.y - 4, 10, 20, palette.BACKGROUND)
        block(self.pixels, x, self.y - 4, 6, 20, colour)

    def opacity(self, opacity: wording.Opacity, sides_known: bool) -> None:
        """One row for each lung."""
        columns = [RIGHT - 66 * index for index in (3, 2, 1, 0)]
        block(self.pixels, LEFT, self.y, SPAN, 1, RAISED)
        self.y += 12
        write(self.pixels, LEFT, self.y, "Opaque area", 15, MUTED)
        for x, title in zip(columns, (*Zone, "whole"), strict=True):
            write(self.pixels, x, self.y, title.capitalize(), 15, MUTED, "right")
        for side, lung in sorted(opacity.items()):
            self.y += 25
            write(
                self.pixels,
                LEFT,
                self.y,
                wording.lung_name(side, sides_known),
                17,
                palette.LUNG_COLOURS[side],
            )
            for x, share in zip(columns, (*(lung.zones[zone] for zone in Zone), lung.whole), strict=True):
                write(self.pixels, x, self.y, f"{share:.0%}", 17, TEXT if share >= 0.005 else MUTED, "right")
        self.y += 38


def findings_panel(reading: Reading) -> Rgb:
    panel = Panel(reading.model)
    accent = palette.CALL_COLOURS[wording.overall_call(reading.findings)]
    panel.headline(wording.impression(reading.findings), wording.OTHER_FINDINGS, accent)
    for label in wording.SHOWN:
        panel.finding(label, reading.findings[label])
    if reading.opacity:
        panel.opacity(reading.opacity, reading.sides_known)
    for note in wording.notes(reading.corrections, reading.sides_known):
        panel.paragraph(note, 16)
        panel.y += 6
    return panel.pixels


def notice_panel(model: ModelIdentity, reason: str) -> Rgb:
    panel = Panel(model)
    panel.headline(wording.NOT_ANALYSED, wording.NOT_NEGATIVE, palette.NOT_ANALYSED)
    panel.paragraph("Reason", 15, MUTED)
    panel.paragraph(reason, 21)
    return panel.pixels


def add_lung_legend(panel: Rgb, sides_known: bool) -> None:
    write(panel, LEFT, LEGEND_TOP + 12, "The region that was assessed", 15, MUTED)
    for x, side in zip((LEFT, LEFT + SPAN // 2), Side, strict=True):
        block(panel, x, LEGEND_TOP + 50, 28, 3, palette.LUNG_COLOURS[side])
        write(panel, x + 38, LEGEND_TOP + 40, wording.lung_name(side, sides_known), 17)


def add_heat_legend(panel: Rgb, scale: Rgb, call: Call) -> None:
    """`scale` is the heatmap's colours over mid grey, `SPAN` wide."""
    write(panel, LEFT, LEGEND_TOP + 12, wording.HEATMAP_CAPTIONS[call], 15, MUTED)
    panel[LEGEND_TOP + 37 : LEGEND_TOP + 51, LEFT:RIGHT] = scale
    write(panel, LEFT, LEGEND_TOP + 55, "weak", 14, MUTED)
    write(panel, RIGHT, LEGEND_TOP + 55, "strong", 14, MUTED, "right")
