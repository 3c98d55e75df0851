"""Filling in the page."""

from pathlib import Path

from raydet.ensemble.selection import MARGIN
from raydet.metrics.mistakes import Alarms, at_thresholds, confusion
from raydet.metrics.sizes import SIZES
from raydet.pages import write_html
from raydet.report.gallery import PIXELS, galleries
from raydet.report.plots import MIN_BIN, MOST_CURVES, charts
from raydet.report.study import Study
from raydet.views import is_view


def write_report(path: Path, study: Study) -> None:
    dataset, subject = study.dataset, study.subject
    kept = at_thresholds(subject.found, subject.scores)
    counts = confusion(dataset.truth, kept, len(dataset.classes))
    misses, alarms = galleries(dataset, subject.found, kept)
    write_html(
        path,
        "report/page.html",
        study=study,
        rows=[*study.members, *study.baselines, subject],
        plain_rows=[*(row for row in study.members if not is_view(row.name)), *study.baselines, subject],
        margin=MARGIN,
        charts=charts(study),
        confusion=counts.tolist(),
        raised=Alarms.of(dataset.truth, kept),
        misses=misses,
        alarms=alarms,
        sizes=SIZES,
        pixels=PIXELS,
        min_bin=MIN_BIN,
        most_curves=MOST_CURVES,
    )
