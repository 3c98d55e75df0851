"""A run as MLflow is to have it."""

from collections.abc import Mapping

from raydet.pipeline.conclude import SplitScores
from raydet.planning.inputs import digest
from raydet.planning.plan import Plan
from raydet.tracking import Entry, flat


def run_entry(plan: Plan, scores: Mapping[str, SplitScores]) -> Entry:
    """Scores are named SPLIT.DETECTOR.FIGURE. Only the ensemble's are also given by class."""
    tree = {
        split: {name: one.model_dump(exclude={"per_class"}) for name, one in found.members.items()}
        | {"ensemble": found.ensemble.model_dump()}
        for split, found in scores.items()
    }
    figures = {name: value for name, value in flat(tree).items() if not isinstance(value, str)}
    curves = {name: {0: value} for name, value in figures.items()}
    for job in plan.trainings:
        if job.folder.history_file.exists():
            history = job.folder.history()
            curves[f"train.{job.title}.loss"] = dict(enumerate(history.loss, 1))
            curves[f"train.{job.title}.val_map50"] = history.val_map50
    return Entry(
        name=str(plan.store).rpartition("/")[2],
        key=digest([str(plan.store), plan.fingerprint, figures]),
        settings=plan.config.model_dump(mode="json", exclude={"mlflow"}),
        curves=curves,
        files=[plan.store.path / name for name in ("config.yaml", "metrics.json", "report.html")],
    )
