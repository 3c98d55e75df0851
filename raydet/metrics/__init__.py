"""The one evaluator that scores every member and ensemble, on true polygon IoU."""

from raydet.metrics.matching import Matches, match
from raydet.metrics.saved import evaluate_files
from raydet.metrics.scores import ClassScores, Scores, best_thresholds, evaluate

__all__ = ["ClassScores", "Matches", "Scores", "best_thresholds", "evaluate", "evaluate_files", "match"]
