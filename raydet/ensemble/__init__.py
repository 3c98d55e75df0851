"""Calibrating several detectors' scores and fusing their boxes."""

from raydet.ensemble.fit import cross_validated, fit_fallbacks, fit_fusion, refit
from raydet.ensemble.fusion import Fusion
from raydet.ensemble.saved import apply_files, fit_files, read_fusion

__all__ = [
    "Fusion",
    "apply_files",
    "cross_validated",
    "fit_fallbacks",
    "fit_files",
    "fit_fusion",
    "read_fusion",
    "refit",
]
