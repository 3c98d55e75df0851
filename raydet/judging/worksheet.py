"""A review's three files: the list, a page of crops, and tasks for Label Studio."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raydet.boxes import Detections, as_written
from raydet.data.classes import label_map, relabel
from raydet.data.dataset import Dataset
from raydet.data.io.convert import sized
from raydet.data.io.formats.csv import ROTATED
from raydet.data.io.formats.label_studio import write_tasks
from raydet.data.io.table import as_text, write_table
from raydet.judging.suspects import Suspect
from raydet.pages import write_html
from raydet.report.gallery import PIXELS, Tile, tile

COLUMNS = ["rank", "image", "kind", "suspicion", "agreement", "class", *ROTATED]
COLUMNS += [f"found_{column}" for column in ("class", *ROTATED, "score")]


def write_worksheet(
    folder: Path,
    dataset: Dataset,
    suspects: Sequence[Suspect],
    kept: Sequence[Detections],
    top: int,
    url_prefix: str,
    labelled: Dataset | None,
) -> None:
    """`kept` are each image's boxes at the thresholds. `labelled` is the whole data set, if there is one."""
    rows = (_row(rank, one, dataset) for rank, one in enumerate(suspects, 1))
    write_table(folder / "review.csv", COLUMNS, rows)
    write_html(
        folder / "review.html",
        "judging/review.html",
        tiles=[_tile(rank, one, dataset, kept) for rank, one in enumerate(suspects[:top], 1)],
        suspects=len(suspects),
        images=len(dataset.samples),
        labelled=labelled is not None,
        pixels=PIXELS,
    )
    notes: dict[str, dict[str, object]] = {}
    for rank, one in enumerate(suspects, 1):
        notes.setdefault(dataset.samples[one.image].name, {"rank": rank, "suspect": one.kind})
    # With every labelled image among the tasks, their export can take the place of the labels.
    by_name = {sample.name: sample for sample in (labelled or dataset).samples}
    samples = tuple(by_name[name] for name in (notes | by_name if labelled else notes))
    classes = tuple(dict.fromkeys([*(labelled or dataset).classes, *dataset.classes]))
    labels = label_map(dataset.classes, classes)
    boxes = {sample.name: relabel(one, labels) for sample, one in zip(dataset.samples, kept, strict=True)}
    tasks = sized(replace(dataset, classes=classes, samples=samples), needed=True, found=boxes)
    found = [boxes.get(sample.name) for sample in samples]
    write_tasks(folder / "tasks.json", tasks, found, labelled is not None, url_prefix, notes)


def _row(rank: int, suspect: Suspect, dataset: Dataset) -> list[object]:
    def cells(one: Detections) -> list[object]:
        if not len(one):
            return [""] * 6
        *box, angle = as_written(one.boxes)[0]
        return [as_text(dataset.classes[one.labels[0]]), *np.round([*box, np.degrees(angle)], 2).tolist()]

    agreement = "" if suspect.agreement is None else round(suspect.agreement, 2)
    return [
        *(rank, as_text(dataset.samples[suspect.image].name), suspect.kind),
        *(round(suspect.suspicion, 3), agreement, *cells(suspect.label), *cells(suspect.box)),
        round(float(suspect.box.scores[0]), 3) if len(suspect.box) else "",
    ]


def _tile(rank: int, suspect: Suspect, dataset: Dataset, kept: Sequence[Detections]) -> Tile:
    sample, label, box = dataset.samples[suspect.image], suspect.label, suspect.box
    notes = [f"labelled {dataset.classes[one]}" for one in label.labels]
    notes += [f"found {dataset.classes[one]} {box.scores[0]:.2f}" for one in box.labels]
    shown = Detections.concatenate([kept[suspect.image], box])
    return tile(sample, label, box, shown, f"{rank}. {suspect.kind}", ", ".join(notes) or "nothing found")
