"""Prediction: an exported ensemble against itself in PyTorch, and YOLOv8n-OBB against Ultralytics."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.case import Case, Setting, Work
from benchmarks.training import write_for_ultralytics

FORMS = {"": {}, " --fp32": {"fp32": True}, " --int8": {"int8": True}}
IMAGES = 160  # if they are generated


def _run_split(setting: Setting, split: str) -> Any:
    from raydet.data.io.labels import read_dataset
    from raydet.hints import Hints

    assert setting.bundle
    return read_dataset(setting.bundle.parent / "labels.csv", hints=Hints(images=setting.thermal)).split(
        split
    )


def ensemble(options: dict[str, bool] | None, setting: Setting) -> Work:
    """From decoded images to fused boxes. The call that warms up sees all of val, and is the one scored."""
    import raydet

    folder = setting.bundle
    if options is not None:
        data = setting.thermal if "int8" in options else None
        raydet.export(folder, folder := setting.scratch / f"exported{list(options)}", data=data, **options)
    bundle = raydet.load_bundle(folder, "cpu")
    images = [bundle.read(sample.path) for sample in _run_split(setting, "val").samples]
    sets = iter([images])
    return lambda: [bundle.predict(image, 0.001) for image in next(sets, images[::10])]


def _val_map50(setting: Setting, found: list[Any]) -> list[float]:
    from raydet.metrics import evaluate

    val = _run_split(setting, "val")
    return [evaluate(val.truth, found, val.classes).map50]


def _stock(setting: Setting) -> Any:
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(setting.scratch))
    os.environ["NNCF_CI"] = "1"  # these two would send usage statistics
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    from ultralytics import YOLO

    return YOLO


def _inputs(setting: Setting) -> Path:
    """Write model.pt, and a YOLO data set of the images to predict. Returns their folder.

    They are the bundle's YOLOv8n and the run's test images, or else random weights and generated images.
    """
    from safetensors.torch import load_file

    from raydet.data.io.labels import read_dataset
    from raydet.data.pixels.scenes import write_scenes

    if setting.device == "cpu":  # Ultralytics sets its own numbers of threads, and both sides decode ahead
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: setting.threads])
    if (setting.scratch / "model.pt").exists():
        return setting.scratch / "images"
    model = _stock(setting)("yolov8n-obb.yaml")
    if setting.bundle and setting.thermal:
        data = _run_split(setting, "test")
        state = load_file(next((setting.bundle.parent / "members/yolov8n").glob("*/weights.safetensors")))
    else:
        write_scenes(setting.scratch / "scenes", {"test": IMAGES}, size=640)
        data, state = read_dataset(setting.scratch / "scenes"), None
    model.model = type(model.model)("yolov8n-obb.yaml", nc=len(data.classes), verbose=False)
    model.model.names, model.ckpt = (
        dict(enumerate(data.classes)),
        {"train_args": {"imgsz": 640, "task": "obb"}},
    )
    if state:
        model.model.load_state_dict({key.removeprefix("network."): value for key, value in state.items()})
    model.save(setting.scratch / "model.pt")
    write_for_ultralytics(data, setting.scratch)
    return setting.scratch / "images"


def _confidence(setting: Setting) -> float:
    """Ultralytics' default, or for random weights one that some boxes reach."""
    return 0.25 if setting.bundle and setting.thermal else 0.001


def our_predict(int8: bool, setting: Setting) -> Work:
    """From the bundle on disk and a folder of JPEGs, to a CSV file. It is exported, but for a GPU."""
    import raydet

    images, bundle, on_gpu = _inputs(setting), setting.scratch / "imported", setting.device != "cpu"
    shutil.rmtree(bundle, ignore_errors=True)
    raydet.import_model(setting.scratch / "model.pt", bundle)
    if not on_gpu:
        data = setting.scratch / "data.yaml" if int8 else None
        raydet.export(bundle, bundle := setting.scratch / f"exported-{int8}", int8=int8, data=data)
    options = {"min_score": _confidence(setting), "device": setting.device, "half": on_gpu}
    return lambda: raydet.predict(bundle, images, setting.scratch / "boxes.csv", **options)


def stock_predict(export: dict[str, Any] | None, setting: Setting) -> Work:
    """From the model on disk and the same folder, to results in memory. An export has the images' size."""
    import torch
    from PIL import Image

    images, yolo, model = _inputs(setting), _stock(setting), setting.scratch / "model.pt"
    size = Image.open(next(images.iterdir())).size[::-1]
    if export is not None:
        data = {"data": setting.scratch / "data.yaml"} if export else {}
        model = yolo(model).export(format="openvino", imgsz=size, **export, **data)
    options = {
        "imgsz": size,
        "conf": _confidence(setting),
        "device": setting.device,
        "verbose": False,
        "stream": True,
    }
    options |= {"quantize": 16} if setting.device != "cpu" else {}

    def work() -> list[float]:
        loaded = yolo(model, task="obb")
        loaded.add_callback(
            "on_predict_start", lambda _: torch.set_num_threads(setting.threads)
        )  # it sets its own
        return [float(one.obb.conf.max()) for one in loaded.predict(images, **options) if len(one)]

    return work


def _best_scores(setting: Setting, answer: Any) -> list[float]:
    """1 plus the sum of each image's best score. The rest differ, as the two suppress by other overlaps."""
    import pandas as pd

    if isinstance(answer, int):
        answer = pd.read_csv(setting.scratch / "boxes.csv").groupby("image")["score"].max().dropna()
    return [1.0 + float(sum(answer))]


CASES = {
    "export": Case(
        {f"exported{flags}": partial(ensemble, options) for flags, options in FORMS.items()},
        {"eager": partial(ensemble, None)},
        tolerance=0.017,  # 0.01 of a score near 0.6
        needs=("thermal", "bundle"),
        repeats=3,
        score=_val_map50,
    ),
    **{
        f"predict-{name}": Case(
            {"raydet": partial(our_predict, name == "int8")},
            {peer: partial(stock_predict, export) for peer, export in peers.items()},
            tolerance=0.05,
            needs=("thermal", "bundle") if name == "int8" else (),
            repeats=3,
            score=_best_scores,
        )
        for name, peers in {
            "yolov8n": {"ultralytics": None},
            "openvino": {"its OpenVINO export": {}},
            "int8": {"ultralytics": None, "its OpenVINO export in int8": {"quantize": 8}},
        }.items()
    },
}
