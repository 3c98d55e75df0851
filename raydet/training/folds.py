"""A member that is trained once for each fold, made whole."""

from statistics import mean

from safetensors.torch import load_file

from raydet.boxes import Detections
from raydet.data.io.predictions import read_predictions, write_predictions
from raydet.detectors.committee import Committee
from raydet.files import write_text
from raydet.inference.weights import save_weights
from raydet.training.folder import History
from raydet.training.job import Job


def join_folds(job: Job) -> None:
    """From the finished folds, write all of the member's files but its predictions on test.

    Each val image's boxes are those of the fold that did not train on it.
    """
    folder, val = job.folder, job.dataset.split("val")
    for (split, view), path in folder.missing_predictions().items():
        if split == "val":
            found = dict[str, Detections]()
            for fold in job.folds:
                own = fold.dataset.split("val")
                boxes = read_predictions(fold.folder.prediction("val", view), own)
                found |= {sample.name: one for sample, one in zip(own.samples, boxes, strict=True)}
            write_predictions(path, val.classes, ((one.name, found[one.name]) for one in val.samples))
    if not folder.weights.exists():
        history = _mean_history([fold.folder.history() for fold in job.folds])
        write_text(folder.history_file, history.model_dump_json(indent=1))
        save_weights(
            Committee.state_of([load_file(fold.folder.weights) for fold in job.folds]), folder.weights
        )
    folder.store.push()


def _mean_history(histories: list[History]) -> History:
    """The mean loss of the epochs that all folds had, and after those the mean of their best scores."""
    loss = [mean(losses) for losses in zip(*(one.loss for one in histories), strict=False)]
    return History(loss=loss, val_map50={len(loss): mean(one.val_map50[one.best_epoch] for one in histories)})
