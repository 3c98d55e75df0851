"""What a small machine needs: reading images, fusing boxes and writing them, without the heavy libraries."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEAVY = "av imagecodecs jinja2 matplotlib pandas pi_heif pyarrow ray requests scipy tifffile torch"

FUSE = f"""
import sys
sys.modules.update(dict.fromkeys({HEAVY.split()}))  # importing one now fails

import importlib, pkgutil
from pathlib import Path
from PIL import Image
import raydet.cli, raydet.config, raydet.data.pixels
from raydet.boxes import Detections
from raydet.data.io.predictions import write_predictions
from raydet.data.pixels.images import read_image
from raydet.ensemble import Fusion
from raydet.storage import fetch, written

for module in pkgutil.iter_modules(raydet.data.pixels.__path__, "raydet.data.pixels."):
    importlib.import_module(module.name)
Image.new("RGB", (8, 6)).save("photo.jpg")
assert read_image(fetch("photo.jpg")).shape == (6, 8, 3)

members = dict(
    a=dict(kind="linear", slope=1, intercept=0),
    b=dict(kind="platt", log_odds=True, slope=1, intercept=0),
    c=dict(kind="isotonic", scores=[0, 1], targets=[0, 1]),
)
learned = dict(kind="learned", iou=0.5, trust=[1] * 3, weights=[0] * 14)
fused = [
    Fusion(classes=["x"], oriented=True, members=members, method=method, thresholds=dict(x=0)).apply(
        dict.fromkeys(members, Detections.of([4, 3, 4, 2, 0.3], scores=0.5))
    )
    for method in (dict(kind="soft-nms", voting=True), dict(kind="wbf"), learned)
]
with written("boxes.csv") as path:
    write_predictions(path, ["x"], [("photo.jpg", boxes) for boxes in fused])
"""


def run(program, folder, **variables):
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=os.environ | variables, check=True)


def test_fusing_needs_no_heavy_library(tmp_path):
    run(FUSE, tmp_path, PYTHONPATH=str(ROOT))
    assert (tmp_path / "boxes.csv").read_text().count("photo.jpg,x,") == 3


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    shutil.copytree(ROOT / "raydet/boxes", tmp_path / "raydet/boxes", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "raydet/__init__.py").touch()
    (blocked := tmp_path / "raydet/boxes/__pycache__").touch()
    program = "import raydet.boxes as b; assert b.overlap.frames([[0, 0, 4, 2, 0]])[0, 2] == 2"
    run(program, tmp_path, **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)))
