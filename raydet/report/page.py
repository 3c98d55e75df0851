"""Filling in the page."""

from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from raydet.files import write_text
from raydet.metrics.mistakes import confusion
from raydet.metrics.sizes import SIZES
from raydet.report.gallery import PIXELS, galleries
from raydet.report.plots import MIN_BIN, MOST_CURVES, charts
from raydet.report.study import Study


def write_report(path: Path, study: Study) -> None:
    dataset, subject = study.dataset, study.subject
    thresholds = np.array([scores.threshold for scores in subject.scores.per_class.values()])
    kept = [boxes[boxes.scores >= thresholds[boxes.labels]] for boxes in subject.found]
    counts = confusion(dataset.truth, kept, len(dataset.classes))
    misses, alarms = galleries(dataset, subject.found, kept)
    environment = Environment(
        loader=PackageLoader("raydet.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        study=study,
        rows=[*study.members, *study.baselines, subject],
        charts=charts(study),
        confusion=counts.tolist(),
        false_alarms=(counts[:, :-1].sum() - counts.trace()) / len(kept),
        misses=misses,
        alarms=alarms,
        sizes=SIZES,
        pixels=PIXELS,
        min_bin=MIN_BIN,
        most_curves=MOST_CURVES,
    )
    write_text(path, page)
