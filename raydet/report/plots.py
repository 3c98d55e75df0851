"""The report's charts, each as an SVG data address."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raydet.metrics import match
from raydet.metrics.calibration import BINS, reliability
from raydet.metrics.curve import Curve
from raydet.pages import data_url
from raydet.report.study import Row, Study
from raydet.views import without_views

INK, GREY, BLUE = "#1c2530", "#98a2ad", "#1565c0"
COLOURS = ("#e08214", "#1b9e77", "#9a5fc4", "#d1495b", "#8c6d31", "#17a2b8")
MOST_CURVES = 24
MIN_BIN = 5  # detections: the mean of fewer is noise
COLUMNS = 4
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays as it is
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "raydet",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
}


def charts(study: Study) -> dict[str, str]:
    with style():
        figures = {"calibration": _calibration(study), "curves": _curves(study)}
        if trained := [row for row in study.members if row.facts.loss]:
            figures["training"] = _training(trained)
        return {name: _address(figure) for name, figure in figures.items()}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(matplotlib.rcParamsDefault | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's font only measures the text
        yield


def _figure(rows: int, columns: int, height: float = 2.4) -> Figure:
    return Figure(figsize=(2.75 * max(columns, 1.6), height * rows + 0.3), layout="constrained")


def _short(name: str) -> str:
    """Printable, as SVG holds no control characters, and short enough for a panel."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= 30 else f"{name[:29]}…"


def _calibration(study: Study) -> Figure:
    columns = min(len(study.calibrations), COLUMNS)
    rows = math.ceil(len(study.calibrations) / columns)
    figure = _figure(rows, columns, 3.9)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[2, 1] * rows)
    for place, (name, before, after) in enumerate(study.calibrations):
        row, column = divmod(place, columns)
        diagram, histogram = (figure.add_subplot(grid[2 * row + i, column]) for i in (0, 1))
        diagram.plot([0, 1], [0, 1], color=INK, linewidth=0.6, linestyle=":")
        for label, found, colour in (("before", before, COLOURS[0]), ("after", after, BLUE)):
            if found is None:
                continue
            counts, scores, targets = reliability(*match(study.dataset.truth, found).targets())
            full = counts >= MIN_BIN
            diagram.plot(scores[full], targets[full], ".-", color=colour, label=label)
            histogram.stairs(counts, np.linspace(0, 1, BINS + 1), color=colour, linewidth=1.3)
        diagram.set(title=_short(name), xlim=(0, 1), ylim=(0, 1), ylabel="" if column else "Mean IoU reached")
        histogram.set(xlim=(0, 1), yscale="symlog", xlabel="Score", ylabel="" if column else "Boxes")
        histogram.set_ylim(bottom=0)
        histogram.yaxis.set_major_formatter("{x:,.0f}")  # the default is mathtext
        if not place and after is not None:
            diagram.legend(loc="upper left")
    return figure


def _curves(study: Study) -> Figure:
    per_class = list(study.subject.scores.per_class.items())
    labels = [label for label, (_, scores) in enumerate(per_class) if scores.objects]
    labels = sorted(sorted(labels, key=lambda label: -per_class[label][1].objects)[:MOST_CURVES])
    columns = min(len(labels), COLUMNS)
    rows = math.ceil(len(labels) / columns)
    figure = _figure(rows, columns)
    shown = [*without_views({row.name: row for row in study.members}).values(), study.subject]
    matches = [match(study.dataset.truth, row.found) for row in shown]
    for place, label in enumerate(labels):
        name, scores = per_class[label]
        axes, lines = figure.add_subplot(rows, columns, place + 1), []
        for i, row in enumerate(shown):
            curve = Curve.of(matches[i].of_class(label), scores.objects, 0.5)
            steps = np.diff(curve.recall, prepend=0) > 0
            colour, width = (BLUE, 2) if row is study.subject else (COLOURS[i % len(COLOURS)], 1)
            recall, precision = curve.recall[steps], curve.envelope[steps]
            lines += axes.plot(
                [0, *recall],
                [precision.max(initial=0), *precision],
                color=colour,
                lw=width,
                drawstyle="steps-pre",
            )
        axes.plot(
            scores.recall or 0, scores.precision or 0, "o", color=BLUE, markeredgecolor="white", clip_on=False
        )
        axes.set(title=_short(name), xlim=(0, 1), ylim=(0, 1.02))
        axes.set(
            xlabel="Recall" * (place + columns >= len(labels)), ylabel="Precision" * (not place % columns)
        )
    figure.legend(lines, [_short(row.name) for row in shown], loc="outside upper center", ncols=columns + 1)
    return figure


def _training(members: Sequence[Row]) -> Figure:
    columns = min(len(members), COLUMNS)
    rows = math.ceil(len(members) / columns)
    figure = _figure(rows, columns, 3.4)
    grid = figure.add_gridspec(2 * rows, columns)
    top = max(max(member.facts.val_map50.values(), default=0) for member in members)
    for place, member in enumerate(members):
        row, column = divmod(place, columns)
        facts, colour = member.facts, COLOURS[place % len(COLOURS)]
        loss = figure.add_subplot(grid[2 * row, column])
        loss.plot(range(1, len(facts.loss) + 1), facts.loss, ".-", color=colour)
        loss.set(title=_short(member.name), ylabel="" if column else "Training loss")
        val = figure.add_subplot(grid[2 * row + 1, column], sharex=loss)
        val.plot(list(facts.val_map50), list(facts.val_map50.values()), "o-", color=colour)
        val.set(xlabel="Epoch", ylabel="" if column else "Val mAP50", ylim=(0, 1.1 * top or 1))
        val.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _address(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return data_url(file.getvalue(), "svg+xml")
