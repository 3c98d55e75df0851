"""Calibrating several detectors' scores and fusing their boxes."""

from raydet.ensemble.fusion import Fusion, fit_fusion
from raydet.ensemble.saved import apply_files, fit_files, read_fusion

__all__ = ["Fusion", "apply_files", "fit_files", "fit_fusion", "read_fusion"]
