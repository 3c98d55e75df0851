"""The one evaluator that scores every member and ensemble, on true polygon IoU."""

from raydet.metrics.matching import Matches, match
from raydet.metrics.saved import evaluate_files
from raydet.metrics.scores import ClassScores, Scores, evaluate, own_thresholds

__all__ = ["ClassScores", "Matches", "Scores", "evaluate", "evaluate_files", "match", "own_thresholds"]
