"""Imports Ultralytics without its side effects. Everything in raydet takes the library from here."""

import os
from pathlib import Path

import torch
from PIL import Image

FOLDER = Path(torch.hub.get_dir()) / "raydet"

# Left alone, it sends analytics, looks up hosts, installs packages and unpickles without limits.
os.environ.update(
    YOLO_OFFLINE="1",
    YOLO_AUTOINSTALL="0",
    YOLO_VERBOSE="0",
    YOLO_CONFIG_DIR=str(FOLDER),
    ULTRALYTICS_SAFE_LOAD="1",
)
_open = Image.open

from ultralytics.nn import tasks  # noqa: E402
from ultralytics.utils import DEFAULT_CFG  # noqa: E402

Image.open = _open  # its replacement answers a corrupt file by asking for a HEIF package

__all__ = ["DEFAULT_CFG", "FOLDER", "tasks"]
