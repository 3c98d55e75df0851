"""From labelled inspection images to a calibrated, served ensemble of detectors."""

import os
from importlib import import_module
from typing import Any

# Unless told before it loads, PyTorch lets idle threads spin, which on a busy machine takes most of its time.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "passive"
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # with none, waking them doubles a small model's time

# Loaded on first use: torch and Ray take seconds to import, and scoring needs neither.
_HOMES = {
    "Detections": "boxes",
    "MissingMembersError": "pipeline.run",
    "UserError": "errors",
    "dry_run": "pipeline.run",
    "evaluate": "judging.evaluate",
    "export": "pipeline.export",
    "import_model": "bundle.importing",
    "load_bundle": "bundle.folder",
    "load_config": "config",
    "predict": "pipeline.predict",
    "read_dataset": "data.io.labels",
    "review": "judging.review",
    "review_unlabelled": "judging.review",
    "run": "pipeline.run",
    "serve": "serving.server",
    "train": "pipeline.run",
    "tune": "tuning.tune",
    "watch": "alerts.watch",
    "write_findings": "findings.table",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raydet' has no attribute {name!r}")
    return getattr(import_module(f"raydet.{_HOMES[name]}"), name)
